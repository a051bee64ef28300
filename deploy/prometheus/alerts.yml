# Alerts for Logmill. Each cluster is one Prometheus job, whose name starts with "logmill".
# The figures about a cluster move between its nodes, so the rules drop the label `instance` from those.
groups:
  - name: logmill-cluster
    rules:
      - alert: LogmillNoController
        expr: sum by (job) (logmill_controller_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The controller has no leader. Start a majority of the nodes.
      - alert: LogmillLeaderlessPartitions
        expr: max by (job) (logmill_cluster_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions take no reads or writes. See `logmill cluster status`."
      - alert: LogmillNodeDown
        expr: max by (job) (logmill_cluster_nodes_down) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Nodes down: {{ $value }}. Start them, or remove them."
      - alert: LogmillUnderReplicated
        expr: sum by (job) (logmill_topic_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica down or behind. Stop no further node."
      # A rolling restart moves each partition's leader about twice.
      - alert: LogmillFrequentElections
        expr: >-
          sum by (job) (increase(logmill_elections_won_total[10m]))
          > 5 * (1 + max by (job) (logmill_cluster_partitions))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Leaders keep changing. Check the network between the nodes, and their CPU.

  - name: logmill-nodes
    rules:
      - alert: LogmillNotScraped
        expr: up{job=~"logmill.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics. Check that it runs, and Prometheus's login."
      - alert: LogmillDiskFull
        expr: logmill_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of space, so its partitions take no writes."
      - alert: LogmillDiskFillingUp
        expr: predict_linear(logmill_disk_available_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will be out of space within 6 hours. Add disk, or shorten retention."
      - alert: LogmillReplicaFailed
        expr: increase(logmill_replica_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A replica on {{ $labels.instance }} stopped on an error. Read its log, and check its disk."
      - alert: LogmillSlowSyncs
        expr: histogram_quantile(0.99, rate(logmill_sync_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take over half a second. Check its disk."
      - alert: LogmillClockSkew
        expr: abs(logmill_peer_clock_offset_seconds) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clocks of {{ $labels.instance }} and node {{ $labels.peer }} differ. Check NTP on both."
      - alert: LogmillRunningOutOfFiles
        expr: process_open_fds{job=~"logmill.*"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files. Raise the limit."

  - name: logmill-readers
    rules:
      - alert: LogmillJobFailed
        expr: max by (job, job_name) (logmill_job_state{state="failed"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_name }} has failed. `logmill job describe` says why."
      - alert: LogmillTaskNotRunning
        expr: >-
          min by (job, job_name) (logmill_task_running) == 0
          and on (job, job_name) logmill_job_state{state="running"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A task of job {{ $labels.job_name }} does not start. See `logmill job describe`."
      - alert: LogmillJobFallingBehind
        expr: >-
          sum by (job, job_name) (logmill_task_lag_records) > 10000
          >= sum by (job, job_name) (logmill_task_lag_records offset 10m)
          and on (job, job_name) logmill_job_state{state="running"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} is {{ $value }} records behind, and is not catching up."
      # A task pauses at 32 MiB.
      - alert: LogmillOutboxBackedUp
        expr: max by (job, job_name) (logmill_task_outbox_bytes) > 24 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} cannot deliver its output fast enough. Check its output topics."
      - alert: LogmillBadRecords
        expr: sum by (job, job_name) (increase(logmill_task_bad_records_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_name }} skips or dead-letters records. `logmill job describe` shows the last."
      - alert: LogmillGroupFallingBehind
        expr: >-
          max by (job, group, topic) (logmill_group_lag_records) > 10000
          >= max by (job, group, topic) (logmill_group_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind in {{ $labels.topic }}, and is not catching up."
