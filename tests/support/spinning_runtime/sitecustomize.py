"""With this folder on PYTHONPATH, each process has a thread that spins, as on ROCm 7.14."""

import ctypes
import threading

libc, lock = ctypes.CDLL(None), ctypes.c_int()
libc.pthread_spin_init(ctypes.byref(lock), 0)
libc.pthread_spin_lock(ctypes.byref(lock))
threading.Thread(target=libc.pthread_spin_lock, args=[ctypes.byref(lock)], daemon=True).start()
