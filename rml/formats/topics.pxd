# Compiled, as it runs for every batch.
