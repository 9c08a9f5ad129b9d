# yolo-rocm as Frigate's detector. docs/deploy.md has the steps.
name: recorder

services:
  yolo-rocm:
    build:
      context: ..
      args:
        GPU: ${GPU:?Set GPU in .env to your gfx target, such as gfx1100}
    restart: unless-stopped
    # Frigate asks for detector.onnx, so it needs no change when MODEL does.
    command:
      - serve
      - --model=detector=${MODEL:-yolov8n}
      - --imgsz=320x320
      - --zmq=tcp://0.0.0.0:5555
    # For the CPU variant, set GPU=none and delete devices and group_add.
    devices:
      - /dev/kfd
      - /dev/dri
    group_add:
      - "${RENDER_GID:?Set RENDER_GID in .env to the output of stat -c %g /dev/kfd}"
    volumes:
      - cache:/var/cache/yolo-rocm
      - ./models:/models:ro
    # Frigate needs no published port. For the status page on this machine:
    # ports: ["127.0.0.1:32168:32168"]
    read_only: true
    tmpfs:
      - /tmp:exec,mode=1777
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s

  frigate:
    image: ghcr.io/blakeblackshear/frigate:stable
    restart: unless-stopped
    depends_on:
      yolo-rocm:
        # Frigate detects nothing if its first handshake fails.
        condition: service_healthy
        # So it is restarted whenever Compose restarts or replaces the detector.
        restart: true
        # It should still record if the detector cannot start.
        required: false
    shm_size: 512mb
    volumes:
      - /etc/localtime:/etc/localtime:ro
      - ./frigate/config:/config
      - ./frigate/media:/media/frigate
    tmpfs:
      - /tmp/cache:size=1g
    ports:
      - "8971:8971" # The interface, with a login.
    stop_grace_period: 30s

volumes:
  cache:
