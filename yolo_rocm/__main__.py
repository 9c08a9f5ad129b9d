from yolo_rocm.cli import run

if __name__ == "__main__":
    run()
