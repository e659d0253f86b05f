# For `promtool test rules`. Series have a sample a minute.
rule_files: [../../helm/drover/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a job that stays stuck, beside one that recovers and ones that run
    interval: 1m
    input_series:
      - {series: 'drover_jobs{queue="scans",state="stuck"}', values: 0 2x9 0}
      - {series: 'drover_jobs{queue="mail",state="stuck"}', values: 0 0 0 1 1 1 1 0}
      - {series: 'drover_jobs{queue="mail",state="started"}', values: 4x12}
    alert_rule_test:
      - {alertname: DroverJobsStuck, eval_time: 5m}
      - alertname: DroverJobsStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, queue: scans, state: stuck}
            exp_annotations:
              summary: "Stuck jobs in queue scans: 2."
              runbook: docs/alerts.md#droverjobsstuck
      - {alertname: DroverJobsStuck, eval_time: 11m}

  - name: jobs that are killed once stuck, and a restart that is no increase
    interval: 1m
    input_series:
      - {series: 'drover_jobs_stuck_total{instance="a"}', values: 0x30 1+1x7 8x40}
      - {series: 'drover_jobs_stuck_total{instance="b"}', values: 90x32 0x45}
    alert_rule_test:
      - {alertname: DroverJobsKeepGettingStuck, eval_time: 33m}
      - alertname: DroverJobsKeepGettingStuck
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Jobs of a got stuck 5 times or more in 30 minutes."
              runbook: docs/alerts.md#droverjobskeepgettingstuck
      - {alertname: DroverJobsKeepGettingStuck, eval_time: 70m}

  - name: a job that stays overdue, and one that ends late
    interval: 1m
    input_series:
      - {series: 'drover_jobs_overdue{instance="a"}', values: 0 1x40}
      - {series: 'drover_jobs_overdue{instance="b"}', values: 0 1x20 0x20}
    alert_rule_test:
      - {alertname: DroverJobsOverdue, eval_time: 30m}
      - alertname: DroverJobsOverdue
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Jobs at a that run far longer than their kind: 1."
              runbook: docs/alerts.md#droverjobsoverdue

  - name: limbo fills on one worker, and another has none
    interval: 1m
    input_series:
      - {series: 'drover_limbo_threads{instance="a"}', values: 51x4 56x4 3}
      - {series: 'drover_limbo_capacity{instance="a"}', values: 64x10}
      - {series: 'drover_limbo_threads{instance="b"}', values: 0x10}
      - {series: 'drover_limbo_capacity{instance="b"}', values: 0x10}
    alert_rule_test:
      - {alertname: DroverLimboNearCap, eval_time: 6m}
      - alertname: DroverLimboNearCap
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "Limbo on a is 87.5% full."
              runbook: docs/alerts.md#droverlimbonearcap
      - {alertname: DroverLimboNearCap, eval_time: 10m}

  - name: a quarantine that the first probes lift, then one that lasts
    interval: 1m
    input_series:
      - {series: 'drover_resources_quarantined{instance="a"}', values: 0 1 1 0 1x4 0}
    alert_rule_test:
      - {alertname: DroverResourceQuarantined, eval_time: 2m}
      - alertname: DroverResourceQuarantined
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Resources under quarantine at a: 1."
              runbook: docs/alerts.md#droverresourcequarantined
      - {alertname: DroverResourceQuarantined, eval_time: 9m}

  - name: a worker is lost, and a restart that is no loss
    interval: 1m
    input_series:
      - {series: 'drover_workers_lost_total{instance="a"}', values: 0x4 1x20}
      - {series: 'drover_workers_lost_total{instance="b"}', values: 3x4 0x20}
    alert_rule_test:
      - {alertname: DroverWorkerLost, eval_time: 4m}
      - alertname: DroverWorkerLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a lost a worker in the last 15 minutes."
              runbook: docs/alerts.md#droverworkerlost
      - {alertname: DroverWorkerLost, eval_time: 21m}

  - name: a worker that never joins (a), and one whose master restarts (b)
    interval: 1m
    input_series:
      - {series: 'drover_masters{instance="a",state="disconnected"}', values: 1x12}
      - {series: 'drover_masters{instance="b",state="disconnected"}', values: 0x7 1x4}
      - {series: 'drover_masters{instance="b",state="connected"}', values: 1x7 0x4}
    alert_rule_test:
      - {alertname: DroverWorkerDisconnected, eval_time: 9m}
      - alertname: DroverWorkerDisconnected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, state: disconnected}
            exp_annotations:
              summary: "The worker a cannot join a master."
              runbook: docs/alerts.md#droverworkerdisconnected

  - name: a watched folder is away for a while
    interval: 1m
    input_series:
      - {series: 'drover_feeds_troubled{instance="a"}', values: 0 1x11 0}
    alert_rule_test:
      - {alertname: DroverFeedTroubled, eval_time: 10m}
      - alertname: DroverFeedTroubled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Watched folders or schedules in trouble at a: 1."
              runbook: docs/alerts.md#droverfeedtroubled
      - {alertname: DroverFeedTroubled, eval_time: 13m}

  - name: backlogs that grow (a), shrink (b), are not yet due (c) and move between queues (d)
    interval: 1m
    input_series:
      - {series: 'drover_jobs{instance="a",queue="x",state="accepted"}', values: 0+50x40}
      - {series: 'drover_oldest_waiting_seconds{instance="a"}', values: 0+60x40}
      - {series: 'drover_jobs{instance="b",queue="x",state="accepted"}', values: 0 9000-100x39}
      - {series: 'drover_oldest_waiting_seconds{instance="b"}', values: 0+60x40}
      - {series: 'drover_jobs{instance="c",queue="x",state="accepted"}', values: 0+50x40}
      - {series: 'drover_oldest_waiting_seconds{instance="c"}', values: 0x40}
      - {series: 'drover_jobs{instance="d",queue="x",state="accepted"}', values: 9000-100x40}
      - {series: 'drover_jobs{instance="d",queue="y",state="accepted"}', values: 0+10x40}
      - {series: 'drover_oldest_waiting_seconds{instance="d"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: DroverBacklogGrowing, eval_time: 25m}
      - alertname: DroverBacklogGrowing
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The backlog of a keeps growing, and jobs wait over 10 minutes."
              runbook: docs/alerts.md#droverbackloggrowing

  - name: a watchdog stops (a), and a process goes away (b)
    interval: 1m
    input_series:
      - {series: 'drover_watchdog_last_tick_timestamp_seconds{instance="a"}', values: 0+60x5 300x9}
      - {series: 'drover_watchdog_last_tick_timestamp_seconds{instance="b"}', values: 0+60x5}
    alert_rule_test:
      - {alertname: DroverWatchdogSilent, eval_time: 8m}
      - alertname: DroverWatchdogSilent
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The watchdog of a has stopped, so hangs go unnoticed."
              runbook: docs/alerts.md#droverwatchdogsilent

  - name: the disk is full for a while
    interval: 1m
    input_series:
      - {series: 'drover_commit_failures_total{instance="a"}', values: 0x4 7x10}
    alert_rule_test:
      - {alertname: DroverStoreFailing, eval_time: 4m}
      - alertname: DroverStoreFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a has failed to write to its store."
              runbook: docs/alerts.md#droverstorefailing
      - {alertname: DroverStoreFailing, eval_time: 12m}

  - name: a failover, and then the store hangs
    interval: 10s
    input_series:
      - {series: 'drover_store_healthy{instance="a"}', values: 1x5 0 1x10 0x20}
    alert_rule_test:
      - {alertname: DroverStoreUnhealthy, eval_time: 2m}
      - alertname: DroverStoreUnhealthy
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The store of a hangs, fails or cannot be reached."
              runbook: docs/alerts.md#droverstoreunhealthy

  - name: the disk fills
    interval: 1m
    input_series:
      - {series: 'drover_store_full{instance="a"}', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: DroverStoreFull, eval_time: 4m}
      - alertname: DroverStoreFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a refuses new jobs, as its disk is full."
              runbook: docs/alerts.md#droverstorefull

  - name: a failover, and then the database goes away
    interval: 1m
    input_series:
      - {series: 'drover_leader{job="drover",instance="a"}', values: 1 1 0 0 0 0 0 0}
      - {series: 'drover_leader{job="drover",instance="b"}', values: 0 0 0 1 1 0 0 0}
    alert_rule_test:
      - {alertname: DroverNoLeader, eval_time: 2m}
      - {alertname: DroverNoLeader, eval_time: 4m}
      - alertname: DroverNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: drover}
            exp_annotations:
              summary: "No replica of the scrape job drover leads."
              runbook: docs/alerts.md#drovernoleader

  - name: a master goes (gone), and another comes back at a new address (moved)
    interval: 1m
    input_series:
      - {series: 'drover_leader{job="gone",instance="a"}', values: 1x4 stale}
      - {series: 'drover_leader{job="moved",instance="b"}', values: 1x4 stale}
      - {series: 'drover_leader{job="moved",instance="c"}', values: _x7 1x10}
    alert_rule_test:
      - {alertname: DroverMasterDown, eval_time: 9m}
      - alertname: DroverMasterDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: gone}
            exp_annotations:
              summary: "No master of the scrape job gone answers."
              runbook: docs/alerts.md#drovermasterdown

  - name: one job runs out of memory (a), and several do (b)
    interval: 1m
    input_series:
      - {series: 'drover_jobs_out_of_memory_total{instance="a"}', values: 0x4 1x50}
      - {series: 'drover_jobs_out_of_memory_total{instance="b"}', values: 0x4 4x50}
    alert_rule_test:
      - {alertname: DroverJobsOutOfMemory, eval_time: 45m}
      - alertname: DroverJobsOutOfMemory
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: "Jobs of b ran out of memory 3 times or more in 30 minutes."
              runbook: docs/alerts.md#droverjobsoutofmemory
