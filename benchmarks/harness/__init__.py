"""What a case is, its workloads and storage, and the running and recording of it."""
