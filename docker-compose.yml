services:
  gradpipe:
    build: .
    ports:
      # Set GRADPIPE_API_KEYS before you publish this beyond loopback.
      - "127.0.0.1:8000:8000"
    environment:
      GRADPIPE_API_KEYS: ${GRADPIPE_API_KEYS:-}
      GRADPIPE_WORKERS: ${GRADPIPE_WORKERS:-}
    volumes:
      - store:/var/lib/gradpipe
      - cache:/var/cache/gradpipe
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than GRADPIPE_MAX_DRAIN_SECONDS, so that running requests finish.
    stop_grace_period: 310s

volumes:
  store:
  cache:
