"""Array routines, with no knowledge of data frames or of PyMC."""
