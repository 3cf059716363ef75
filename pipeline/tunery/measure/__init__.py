"""Checking and timing candidates on one device.

A `Supervisor` owns the device, and makes a `JobRunner` for each job. That has the candidates listed (`listing`),
admitted (`admission`) and raced (`deciding`), and its `CandidateRunner` takes each step. Provider code runs only in
child processes: `Child` is the supervisor's handle on one, and `Agent` is what runs in it.
"""
