"""MIGraphX and HIP, through their C libraries."""
