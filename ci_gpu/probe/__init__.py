"""The probe, which proves that CUDA or HIP works. `tasks` runs in a worker process, which `attempt` watches."""
