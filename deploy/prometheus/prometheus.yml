# Scrapes one cluster that has TLS and logins. Without those, drop scheme, tls_config and basic_auth.
global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: logmill
    scheme: https
    tls_config: {ca_file: ca.pem}
    basic_auth: {username: prometheus, password_file: prometheus-password}
    static_configs:
      - targets: ["logmill-1:9180", "logmill-2:9180", "logmill-3:9180"]
