# Scrapes one daemon and evaluates the alerts.
global:
  scrape_interval: 15s # the alerts need one a minute or more
rule_files: [alerts.yml]
scrape_configs:
  - job_name: ingest # IngestDown looks for this name
    static_configs:
      - targets: [127.0.0.1:9464]
