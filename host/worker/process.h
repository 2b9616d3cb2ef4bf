/* The main functions of the processes that the supervisor starts. Each takes its orders from
 * CONTROL_FD, never outlives the supervisor, and returns an exit status. */
#pragma once

/* Runs a worker until it is told to stop, or fails. */
int process_run_worker(void);

/* Loads the scripts once, and reports on them. */
int process_run_check(void);
