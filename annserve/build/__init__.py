"""The offline job: partition, encode, learn, calibrate and publish."""
