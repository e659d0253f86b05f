global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: drover
    static_configs:
      - targets: ["master:9464"]
    # The name has an address for each replica.
    dns_sd_configs:
      - {names: [worker], type: A, port: 9464}
