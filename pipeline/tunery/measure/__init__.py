"""Checking and timing candidates on one device.

A `Supervisor` owns the device, and makes a `JobRunner` for each job. That has the candidates listed (`listing`),
checked and sampled (`candidate_runner`), and raced (`race`). Provider code runs only in child processes: `Child` is
the supervisor's handle on one, and `Agent` is what runs in it.
"""
