# campaign.toml as a deployment in a work pool. prefect.sh registers it; docs/deploying.md has the steps.
name: tunery
# Tunery is installed where the worker runs, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /
deployments:
  - name: nightly
    entrypoint: tunery_flows.campaign_flow.run_campaign
    parameters:
      path: "{{ $TUNERY_CAMPAIGN }}"
    # Here Prefect keeps the schedule, and the campaign's own `cron` is not used.
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    work_pool:
      name: tunery
