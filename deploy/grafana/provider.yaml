apiVersion: 1
providers:
  - name: Portavox
    type: file
    options:
      path: /etc/grafana/dashboards
