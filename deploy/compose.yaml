# Three nodes with TLS and logins. In this folder:
#   ./make-secrets secrets logmill-1 logmill-2 logmill-3
#   docker compose up --detach --wait
#   docker compose exec logmill-1 logmill cluster status
name: logmill

x-environment: &environment
  LOGMILL_PEERS: 1=logmill-1,2=logmill-2,3=logmill-3
  LOGMILL_TLS_CERT: /run/secrets/node.pem
  LOGMILL_TLS_KEY: /run/secrets/node.key
  LOGMILL_PEER_CA: /run/secrets/ca.pem
  LOGMILL_ADMIN_PASSWORD_FILE: /run/secrets/admin-password
  # For the client commands of `docker compose exec`.
  LOGMILL_BROKER: logmill-1,logmill-2,logmill-3
  LOGMILL_TLS_CA: /run/secrets/ca.pem
  LOGMILL_USER: admin
  LOGMILL_PASSWORD_FILE: /run/secrets/admin-password

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  # A node may take 20 s to hand over its partitions and sync.
  stop_grace_period: 30s
  cap_drop: [ALL]
  healthcheck:
    test: [CMD-SHELL, "curl -fsS --cacert $$LOGMILL_TLS_CA https://$$LOGMILL_HOST:9180/readyz"]
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  logmill-1:
    <<: *node
    environment: {<<: *environment, LOGMILL_NODE_ID: "1", LOGMILL_HOST: logmill-1}
    ports: ["127.0.0.1:9180:9180"]
    volumes: ["data-1:/var/lib/logmill"]
    secrets:
      - ca.pem
      - admin-password
      - {source: logmill-1.pem, target: node.pem}
      - {source: logmill-1.key, target: node.key}
  logmill-2:
    <<: *node
    environment: {<<: *environment, LOGMILL_NODE_ID: "2", LOGMILL_HOST: logmill-2}
    volumes: ["data-2:/var/lib/logmill"]
    secrets:
      - ca.pem
      - admin-password
      - {source: logmill-2.pem, target: node.pem}
      - {source: logmill-2.key, target: node.key}
  logmill-3:
    <<: *node
    environment: {<<: *environment, LOGMILL_NODE_ID: "3", LOGMILL_HOST: logmill-3}
    volumes: ["data-3:/var/lib/logmill"]
    secrets:
      - ca.pem
      - admin-password
      - {source: logmill-3.pem, target: node.pem}
      - {source: logmill-3.key, target: node.key}

volumes:
  data-1:
  data-2:
  data-3:

secrets:
  ca.pem: {file: secrets/ca.pem}
  admin-password: {file: secrets/admin-password}
  logmill-1.pem: {file: secrets/logmill-1.pem}
  logmill-1.key: {file: secrets/logmill-1.key}
  logmill-2.pem: {file: secrets/logmill-2.pem}
  logmill-2.key: {file: secrets/logmill-2.key}
  logmill-3.pem: {file: secrets/logmill-3.pem}
  logmill-3.key: {file: secrets/logmill-3.key}
