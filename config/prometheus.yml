scrape_configs:
  - job_name: conjugated
    scrape_interval: 5s
    static_configs:
      - targets: ["127.0.0.1:7413"]
    # If the daemon has tokens:
    # authorization:
    #   credentials_file: /etc/prometheus/conjugated.token
