# Every key of a heads file. Keys may be added here, and none may be changed or removed.
interval: 2s
down_after: 30s
launch_timeout: 9m
heads:
  - name: main
    url: http://203.0.113.10:8092
    seed: a long random text
    launch: ./launch.sh
    repoint: ./repoint.sh
    admin_token_file: /etc/otela/token
    config_dir: /etc/otela/main
