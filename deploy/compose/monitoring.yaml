services:
  prometheus:
    image: prom/prometheus:v3.13.2
    restart: unless-stopped
    ports:
      - ${MONITORING_ADDRESS:-127.0.0.1}:9090:9090
    volumes:
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.4.0
    restart: unless-stopped
    environment:
      # Anyone who reaches the port can view the dashboard. There is no account, and so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/portavox.json
    ports:
      - ${MONITORING_ADDRESS:-127.0.0.1}:3000:3000
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/portavox.yaml:ro
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/portavox.yaml:ro
      - ../grafana/portavox.json:/etc/grafana/dashboards/portavox.json:ro

volumes:
  prometheus:
