# For `promtool test rules`. Each alert has a time when it must be quiet, and one when it must fire.
rule_files: [../../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: "LogmillNoController: an election is no outage"
    interval: 1m
    input_series:
      - {series: 'logmill_controller_leader{job="logmill",instance="a"}', values: 1 0 0 0x9}
      - {series: 'logmill_controller_leader{job="logmill",instance="b"}', values: 0 0 1 1 1 0x7}
    alert_rule_test:
      - {alertname: LogmillNoController, eval_time: 2m, exp_alerts: []}
      - alertname: LogmillNoController
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: logmill}
            exp_annotations: {summary: "The controller has no leader. Start a majority of the nodes."}

  - name: "LogmillLeaderlessPartitions: a partition is without a leader for over a minute"
    interval: 1m
    input_series:
      - {series: 'logmill_cluster_leaderless_partitions{job="logmill",instance="a"}', values: 0 2 0 0 3x9}
    alert_rule_test:
      - {alertname: LogmillLeaderlessPartitions, eval_time: 1m, exp_alerts: []}
      - {alertname: LogmillLeaderlessPartitions, eval_time: 3m, exp_alerts: []}
      - alertname: LogmillLeaderlessPartitions
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: logmill}
            exp_annotations: {summary: "3 partitions take no reads or writes. See `logmill cluster status`."}

  - name: "LogmillNodeDown: the wait goes on when the controller moves"
    interval: 1m
    input_series:
      - {series: 'logmill_cluster_nodes_down{job="logmill",instance="a"}', values: 0 1 1 stale}
      - {series: 'logmill_cluster_nodes_down{job="logmill",instance="b"}', values: _x3 1x9}
    alert_rule_test:
      - {alertname: LogmillNodeDown, eval_time: 2m, exp_alerts: []}
      - alertname: LogmillNodeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill}
            exp_annotations: {summary: "Nodes down: 1. Start them, or remove them."}

  - name: "LogmillUnderReplicated: leaders' counts add up"
    interval: 1m
    input_series:
      - {series: 'logmill_topic_under_replicated_partitions{job="logmill",instance="a",topic="t"}', values: 2x20}
      - {series: 'logmill_topic_under_replicated_partitions{job="logmill",instance="b",topic="t"}', values: 1x20}
    alert_rule_test:
      - {alertname: LogmillUnderReplicated, eval_time: 9m, exp_alerts: []}
      - alertname: LogmillUnderReplicated
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill}
            exp_annotations: {summary: "3 partitions have a replica down or behind. Stop no further node."}

  - name: "LogmillFrequentElections: one burst is not enough"
    interval: 1m
    input_series:
      - {series: 'logmill_elections_won_total{job="logmill",instance="a"}', values: 0 20x30 30+10x40}
      - {series: 'logmill_cluster_partitions{job="logmill",instance="a"}', values: 9x80}
    alert_rule_test:
      - {alertname: LogmillFrequentElections, eval_time: 11m, exp_alerts: []}
      - {alertname: LogmillFrequentElections, eval_time: 30m, exp_alerts: []}
      - alertname: LogmillFrequentElections
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill}
            exp_annotations: {summary: "Leaders keep changing. Check the network between the nodes, and their CPU."}

  - name: "LogmillNotScraped: only our own targets count"
    interval: 1m
    input_series:
      - {series: 'up{job="logmill",instance="a"}', values: 1 0x9}
      - {series: 'up{job="other",instance="z"}', values: 0x9}
    alert_rule_test:
      - {alertname: LogmillNotScraped, eval_time: 3m, exp_alerts: []}
      - alertname: LogmillNotScraped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, instance: a}
            exp_annotations: {summary: "a gives no metrics. Check that it runs, and Prometheus's login."}

  - name: "LogmillDiskFull: at once"
    interval: 1m
    input_series:
      - {series: 'logmill_disk_full{job="logmill",instance="a"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: LogmillDiskFull, eval_time: 1m, exp_alerts: []}
      - alertname: LogmillDiskFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: logmill, instance: a}
            exp_annotations: {summary: "a is out of space, so its partitions take no writes."}

  - name: "LogmillDiskFillingUp: a disk that lasts for days is fine"
    interval: 1m
    input_series:
      - {series: 'logmill_disk_available_bytes{job="logmill",instance="a"}', values: 300000-1000x60}
      - {series: 'logmill_disk_available_bytes{job="logmill",instance="b"}', values: 300000-10x60}
    alert_rule_test:
      - {alertname: LogmillDiskFillingUp, eval_time: 20m, exp_alerts: []}
      - alertname: LogmillDiskFillingUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, instance: a}
            exp_annotations: {summary: "a will be out of space within 6 hours. Add disk, or shorten retention."}

  - name: "LogmillReplicaFailed: it clears by itself"
    interval: 1m
    input_series:
      - {series: 'logmill_replica_failures_total{job="logmill",instance="a"}', values: 0 0 1x30}
    alert_rule_test:
      - {alertname: LogmillReplicaFailed, eval_time: 1m, exp_alerts: []}
      - {alertname: LogmillReplicaFailed, eval_time: 25m, exp_alerts: []}
      - alertname: LogmillReplicaFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, instance: a}
            exp_annotations: {summary: "A replica on a stopped on an error. Read its log, and check its disk."}

  - name: "LogmillSlowSyncs: only the slow node"
    interval: 1m
    input_series:
      - {series: 'logmill_sync_duration_seconds_bucket{job="logmill",instance="a",le="0.5"}', values: 0+90x20}
      - {series: 'logmill_sync_duration_seconds_bucket{job="logmill",instance="a",le="1.0"}', values: 0+100x20}
      - {series: 'logmill_sync_duration_seconds_bucket{job="logmill",instance="a",le="+Inf"}', values: 0+100x20}
      - {series: 'logmill_sync_duration_seconds_bucket{job="logmill",instance="b",le="0.5"}', values: 0+100x20}
      - {series: 'logmill_sync_duration_seconds_bucket{job="logmill",instance="b",le="1.0"}', values: 0+100x20}
      - {series: 'logmill_sync_duration_seconds_bucket{job="logmill",instance="b",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: LogmillSlowSyncs, eval_time: 5m, exp_alerts: []}
      - alertname: LogmillSlowSyncs
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, instance: a}
            exp_annotations: {summary: "Syncs on a take over half a second. Check its disk."}

  - name: "LogmillClockSkew: behind counts as well as ahead"
    interval: 1m
    input_series:
      - {series: 'logmill_peer_clock_offset_seconds{job="logmill",instance="a",peer="2"}', values: -9x9}
      - {series: 'logmill_peer_clock_offset_seconds{job="logmill",instance="a",peer="3"}', values: -0.2x9}
    alert_rule_test:
      - {alertname: LogmillClockSkew, eval_time: 2m, exp_alerts: []}
      - alertname: LogmillClockSkew
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, instance: a, peer: "2"}
            exp_annotations: {summary: "The clocks of a and node 2 differ. Check NTP on both."}

  - name: "LogmillRunningOutOfFiles: over four fifths"
    interval: 1m
    input_series:
      - {series: 'process_open_fds{job="logmill",instance="a"}', values: 70x9 90x9}
      - {series: 'process_max_fds{job="logmill",instance="a"}', values: 100x20}
    alert_rule_test:
      - {alertname: LogmillRunningOutOfFiles, eval_time: 9m, exp_alerts: []}
      - alertname: LogmillRunningOutOfFiles
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, instance: a}
            exp_annotations: {summary: "a is near its limit on open files. Raise the limit."}

  - name: "LogmillJobFailed: a paused job has not failed"
    interval: 1m
    input_series:
      - {series: 'logmill_job_state{job="logmill",instance="a",job_name="j",state="failed"}', values: 0 0 1}
      - {series: 'logmill_job_state{job="logmill",instance="a",job_name="k",state="paused"}', values: 1 1 1}
    alert_rule_test:
      - {alertname: LogmillJobFailed, eval_time: 1m, exp_alerts: []}
      - alertname: LogmillJobFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: logmill, job_name: j}
            exp_annotations: {summary: "Job j has failed. `logmill job describe` says why."}

  - name: "LogmillTaskNotRunning: a paused job's tasks may rest"
    interval: 1m
    input_series:
      - {series: 'logmill_task_running{job="logmill",instance="b",job_name="j",stage="0",partition="0"}', values: 0x20}
      - {series: 'logmill_task_running{job="logmill",instance="b",job_name="k",stage="0",partition="0"}', values: 0x20}
      - {series: 'logmill_job_state{job="logmill",instance="a",job_name="j",state="running"}', values: 1x60}
      - {series: 'logmill_job_state{job="logmill",instance="a",job_name="k",state="running"}', values: 0x60}
    alert_rule_test:
      - {alertname: LogmillTaskNotRunning, eval_time: 5m, exp_alerts: []}
      - alertname: LogmillTaskNotRunning
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, job_name: j}
            exp_annotations: {summary: "A task of job j does not start. See `logmill job describe`."}

  - name: "LogmillJobFallingBehind: not one that catches up, nor a paused one"
    interval: 1m
    input_series:
      - {series: 'logmill_task_lag_records{job="logmill",instance="b",job_name="j",stage="0",partition="0"}', values: 20000+100x40}
      - {series: 'logmill_task_lag_records{job="logmill",instance="b",job_name="k",stage="0",partition="0"}', values: 90000-100x40}
      - {series: 'logmill_task_lag_records{job="logmill",instance="b",job_name="l",stage="0",partition="0"}', values: 20000+100x40}
      - {series: 'logmill_job_state{job="logmill",instance="a",job_name="j",state="running"}', values: 1x60}
      - {series: 'logmill_job_state{job="logmill",instance="a",job_name="k",state="running"}', values: 1x60}
      - {series: 'logmill_job_state{job="logmill",instance="a",job_name="l",state="running"}', values: 0x60}
    alert_rule_test:
      - {alertname: LogmillJobFallingBehind, eval_time: 20m, exp_alerts: []}
      - alertname: LogmillJobFallingBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, job_name: j}
            exp_annotations: {summary: "Job j is 23000 records behind, and is not catching up."}

  - name: "LogmillOutboxBackedUp: a burst is fine"
    interval: 1m
    input_series:
      - {series: 'logmill_task_outbox_bytes{job="logmill",instance="a",job_name="j",stage="0",partition="0"}', values: 33000000x5 0 33000000x20}
    alert_rule_test:
      - {alertname: LogmillOutboxBackedUp, eval_time: 11m, exp_alerts: []}
      - alertname: LogmillOutboxBackedUp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, job_name: j}
            exp_annotations: {summary: "Job j cannot deliver its output fast enough. Check its output topics."}

  - name: "LogmillBadRecords: a task that moves brings no new ones"
    interval: 1m
    input_series:
      - {series: 'logmill_task_bad_records_total{job="logmill",instance="a",job_name="j",stage="0",partition="0"}', values: 7x3 stale}
      - {series: 'logmill_task_bad_records_total{job="logmill",instance="b",job_name="j",stage="0",partition="0"}', values: _x4 7x5 8x5}
    alert_rule_test:
      - {alertname: LogmillBadRecords, eval_time: 8m, exp_alerts: []}
      - alertname: LogmillBadRecords
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: info, job: logmill, job_name: j}
            exp_annotations: {summary: "Job j skips or dead-letters records. `logmill job describe` shows the last."}

  - name: "LogmillGroupFallingBehind: a stuck group, and not a small lag"
    interval: 1m
    input_series:
      - {series: 'logmill_group_lag_records{job="logmill",instance="a",group="g",topic="t"}', values: 50000x40}
      - {series: 'logmill_group_lag_records{job="logmill",instance="a",group="h",topic="t"}', values: 0+10x40}
    alert_rule_test:
      - {alertname: LogmillGroupFallingBehind, eval_time: 20m, exp_alerts: []}
      - alertname: LogmillGroupFallingBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: logmill, group: g, topic: t}
            exp_annotations: {summary: "Group g is 50000 records behind in t, and is not catching up."}
