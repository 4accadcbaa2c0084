global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # Under Compose, this name resolves to one address for each replica.
  - job_name: portavox
    dns_sd_configs:
      - {names: [portavox], type: A, port: 8000, refresh_interval: 5s}
  # Only per-gpu.yaml has a gateway. Without one, this finds no target.
  - job_name: portavox-gateway
    dns_sd_configs:
      - {names: [gateway], type: A, port: 8404}
