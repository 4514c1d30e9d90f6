"""What learners share: their base, masks, threads, files, the VecEnv and the per-target network."""
