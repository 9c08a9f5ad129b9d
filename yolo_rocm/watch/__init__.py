"""`yolo-rocm watch`: many cameras on one model, with their events sent on."""
