"""Tools that observe the engine: gradcheck, anomaly detection, stepping and the probe."""
