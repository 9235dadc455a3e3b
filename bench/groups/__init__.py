"""Groups beside gloo, MPI and torchrun. `cases` sets up; the other modules run in workers."""
