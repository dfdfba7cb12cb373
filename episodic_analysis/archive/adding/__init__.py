"""Adding runs to an archive, so that none is lost and none counts twice."""
