"""Index on a Dask cluster: python index_with_dask.py DATA [SCHEDULER]

The workers need Ultar, and must see DATA under the same path or URL.
"""

import sys

from dask.distributed import Client, LocalCluster

import ultar_dataloader as ultar


def main(data: str, scheduler: str | None = None) -> None:
    cluster = scheduler or LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with Client(cluster) as client:
        reports = ultar.index(data, keys=True, executor=client.get_executor())
    print(f"{sum(report['rows'] for report in reports)} rows in {len(reports)} shards")


if __name__ == "__main__":
    main(*sys.argv[1:])
