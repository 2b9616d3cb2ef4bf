# Draws the decode workload as SVG. Each line of the file ARG1 is "PEER CPU_NS_PER_EVENT PEAK_MIB".
set terminal svg size 960,320 font "sans-serif,13" noenhanced background "white"
set multiplot layout 1,2
set border 0
set tics scale 0
unset xtics
unset key
set style fill solid noborder
stats ARG1 using (1e6 / $2):3 nooutput
set yrange [STATS_records - 0.5:-0.5]
colour(peer) = peer eq "neap" ? 0x0b7285 : 0xadb5bd

set title "Thousand events per CPU-second (more is better)"
set xrange [0:1.2 * STATS_max_x]
plot ARG1 using (0):0:(0):(1e6 / $2):($0 - 0.35):($0 + 0.35):(colour(strcol(1))):ytic(1) \
        with boxxyerror linecolor rgb variable, \
     "" using (1e6 / $2):0:(sprintf("%.0f", 1e6 / $2)) with labels left offset 0.5,0

set title "Peak memory, MiB (less is better)"
set xrange [0:1.2 * STATS_max_y]
plot ARG1 using (0):0:(0):3:($0 - 0.35):($0 + 0.35):(colour(strcol(1))):ytic(1) \
        with boxxyerror linecolor rgb variable, \
     "" using 3:0:(sprintf("%.0f", $3)) with labels left offset 0.5,0
unset multiplot
