# One machine:  docker compose up --build
# With a GPU:   docker compose --profile gpu up --build gpu           (see docs/cuda.md)
# A cluster:    docker compose --profile cluster up --build proxy     (see docs/scaling.md)

x-s3-keys: &s3-keys
  # The S3 server's port is not published. Set your own keys before it is.
  AWS_ACCESS_KEY_ID: ${CLUSTER_S3_KEY:-gradpipe}
  AWS_SECRET_ACCESS_KEY: ${CLUSTER_S3_SECRET:-only-for-this-network}

x-member-environment: &member-environment
  <<: *s3-keys
  AWS_ENDPOINT_URL_S3: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  GRADPIPE_SHARED_CODE_SECRET: ${GRADPIPE_SHARED_CODE_SECRET:-}

x-member: &member
  profiles: [cluster]
  build:
    context: .
    args: {EXTRAS: "s3,dask"}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-replica: &replica
  <<: *member
  environment:
    <<: *member-environment
    GRADPIPE_STORE: s3://gradpipe
    GRADPIPE_DASK_SCHEDULER: tcp://scheduler:8786
    GRADPIPE_API_KEYS: ${GRADPIPE_API_KEYS:-}
    GRADPIPE_WORKERS: ${GRADPIPE_WORKERS:-}
  depends_on:
    bucket: {condition: service_completed_successfully}
    worker: {condition: service_started}
  stop_grace_period: 310s

services:
  gradpipe: &single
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

  gpu:
    <<: *single
    profiles: [gpu]
    image: gradpipe-gpu
    build:
      context: .
      args: {EXTRAS: cuda}
    environment:
      GRADPIPE_API_KEYS: ${GRADPIPE_API_KEYS:-}
      # Each worker holds a CUDA context and its own buffers.
      GRADPIPE_WORKERS: ${GRADPIPE_WORKERS:-2}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu, compute, utility]}]

  proxy:
    profiles: [cluster]
    image: caddy:2
    ports: ["127.0.0.1:8080:8000"]
    environment:
      REPLICAS: replica-1:8000 replica-2:8000
    volumes: ["./deploy/Caddyfile:/etc/caddy/Caddyfile:ro"]
    depends_on: [replica-1, replica-2]
    restart: unless-stopped

  replica-1: *replica
  replica-2: *replica

  s3:
    profiles: [cluster]
    image: chrislusf/seaweedfs:4.18
    command: server -s3 -dir=/data -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3-keys
    volumes: ["s3:/data"]
    restart: unless-stopped

  bucket:
    <<: *member
    environment: *member-environment
    entrypoint: [python, -c]
    command:
      - |
        import botocore.config, botocore.session
        patient = botocore.config.Config(retries={"mode": "standard", "max_attempts": 12})
        s3 = botocore.session.get_session().create_client("s3", config=patient)
        if not s3.list_buckets()["Buckets"]:
            s3.create_bucket(Bucket="gradpipe")
    healthcheck: {disable: true}
    depends_on: [s3]
    restart: "no"

  scheduler:
    <<: *member
    entrypoint: [dask, scheduler, --no-dashboard]
    healthcheck: {disable: true}

  worker:
    <<: *member
    entrypoint: [dask, worker, "tcp://scheduler:8786", --nthreads=1, --no-nanny, --no-dashboard]
    environment: *member-environment
    healthcheck: {disable: true}
    depends_on: [scheduler]
    deploy: {replicas: 2}

volumes:
  s3:
  store:
  cache:
