"""Long work, queued in Postgres and cut into parts that any worker can run.

Clients use `queue`. Workers and `job.run()` use `runner`. Each kind of job is one module, listed in `kinds`.
"""
