# Prometheus alert rules for neap. operations.md says what to do about each.
# NeapDown expects the scrape job to be named "neap".
groups:
  - name: neap
    rules:
      - alert: NeapDown
        expr: up{job="neap"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: NeapNotReady
        expr: neap_ready == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not ready"

      - alert: NeapBrokersUnreachable
        expr: neap_broker_reachable == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can reach no broker"

      # In a rebalance two hosts may briefly report one partition, hence the max.
      - alert: NeapLagHigh
        expr: sum by (group) (max by (group, topic, partition) (neap_lag)) > 100000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanize }} records behind"

      - alert: NeapPartitionStalled
        expr: neap_partition_stalled == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} is stalled on {{ $labels.topic }} [{{ $labels.partition }}]"

      - alert: NeapBreakerOpen
        expr: max by (group) (neap_breaker_open) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The events of {{ $labels.group }} keep failing, and its breaker is open"

      - alert: NeapPaused
        expr: max by (group) (neap_paused) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is still paused"

      - alert: NeapSchedulesUnrouted
        expr: sum by (group, type) (neap_unrouted_schedules) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has no route for pending events of the type {{ $labels.type }}"

      - alert: NeapHotKey
        expr: neap_partition_hot_key_events > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "One key holds {{ $labels.group }} back on {{ $labels.topic }} [{{ $labels.partition }}]"

      - alert: NeapEventsWaiting
        expr: neap_waiting_events > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Keys of {{ $labels.group }} wait for a retry on {{ $labels.topic }} [{{ $labels.partition }}]"

      - alert: NeapSubscriptionError
        expr: neap_subscription_error > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} cannot run; see its error in /status"

      - alert: NeapTimersUnhandled
        expr: neap_unhandled_timers > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has timers that are due and have no handler"

      - alert: NeapWritesBlocked
        expr: neap_blocked_writes > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write to {{ $labels.topic }}"

      # increase() misses what a series counted before its first scrape. The `unless` catches that.
      - alert: NeapDeadLetters
        expr: |
          sum by (group) (
            increase(neap_dead_letters_total[10m]) > 0
            or (neap_dead_letters_total > 0 unless neap_dead_letters_total offset 10m)
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has new dead letters"

      - alert: NeapOffsetsReset
        expr: |
          increase(neap_offset_resets_total[1h]) > 0
          or (neap_offset_resets_total > 0 unless neap_offset_resets_total offset 1h)
        labels: { severity: critical }
        annotations:
          summary: "Kafka deleted records before {{ $labels.group }} had handled them"

      - alert: NeapTopicReplaced
        expr: |
          increase(neap_topics_replaced_total[1h]) > 0
          or (neap_topics_replaced_total > 0 unless neap_topics_replaced_total offset 1h)
        labels: { severity: critical }
        annotations:
          summary: "A topic of {{ $labels.group }} was deleted and made again"

      - alert: NeapSchedulesTopicFault
        expr: max by (topic, fault) (neap_topic_fault) == 1
        labels: { severity: critical }
        annotations:
          summary: "The schedules topic {{ $labels.topic }} has the fault: {{ $labels.fault }}"

      - alert: NeapSchedulesLate
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(neap_schedule_lateness_seconds_bucket[5m]))) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Schedules fire {{ $value | humanizeDuration }} late"

      - alert: NeapSchedulesParked
        expr: increase(neap_schedules_parked_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} parked a schedule that it cannot deliver"

      - alert: NeapClockAhead
        expr: neap_clock_ahead_seconds > neap_clock_margin_seconds + 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} ahead of the broker's"

      - alert: NeapReloadRefused
        expr: neap_scripts_error == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has scripts on disk that it refused or rolled back, and a restart would use them"

      - alert: NeapWorkersRestarting
        expr: sum by (instance) (increase(neap_worker_restarts_total[15m])) > 2
        labels: { severity: warning }
        annotations:
          summary: "Workers of {{ $labels.instance }} keep dying"

      # 80% of the default --script-memory.
      - alert: NeapLuaMemoryHigh
        expr: neap_lua_memory_bytes > 0.8 * 512 * 1024 * 1024
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} is near its Lua memory limit"

      - alert: NeapLinesDropped
        expr: increase(neap_dropped_lines_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} dropped lines because nothing read its {{ $labels.stream }}"

      - alert: NeapSinkQueueFilling
        expr: neap_store_forward_queued_bytes > 0.5 * neap_store_forward_max_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The queue of the sink {{ $labels.sink }} on {{ $labels.instance }} is over half full"

      - alert: NeapSinkQueueLosses
        expr: |
          increase(neap_store_forward_dropped_total[10m]) + increase(neap_store_forward_parked_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The sink {{ $labels.sink }} on {{ $labels.instance }} dropped or parked records"

      - alert: NeapSinkCertificateLost
        expr: increase(neap_sink_certificates_lost_total[15m]) > 0 and on (instance, sink) neap_sink_certified == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Pulsar is no longer trusted to hold the delayed events of the sink {{ $labels.sink }}"
