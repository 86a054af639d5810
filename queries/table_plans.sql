-- One row per table of each version, with its expressions parsed. A table with a `query` has no `stage`.
with parsed as (
    select versions.*, from_json(content -> 'tables', '[{
        "name": "varchar", "stage": "varchar", "needed": "integer", "metrics": ["json"], "success": ["json"],
        "kind": "varchar", "layout": "varchar", "query": "varchar",
        "picks": [{"axis": "varchar", "name": "varchar", "label": "varchar"}],
        "deviations": ["varchar"], "proxies": ["varchar"], "diagnostic_conditions": ["varchar"],
        "terms_of_rows": [{"condition": "varchar", "task": "varchar", "checks": ["varchar"], "tallies": [{
            "kind": "varchar", "name": "varchar", "metric": "varchar", "out_of": "varchar", "planned": "bigint"
        }]}]
    }]') as table_list
    from versions
    join grid_blobs on grid_blobs.hash = versions.grid
),
unnested as (
    select * exclude (table_list), unnest(table_list) as item, generate_subscripts(table_list, 1) as position
    from parsed
)
select
    freeze_id, partition_id, study, version, is_current, position,
    item.name as table_name, item.stage, item.needed, item.metrics, item.success,
    coalesce(item.kind, 'main') as table_kind, item.layout, item.query,
    item.picks as selections, item.terms_of_rows as row_terms,
    coalesce(item.deviations, []) as deviations,
    coalesce(item.proxies, []) as proxies,
    coalesce(item.diagnostic_conditions, []) as diagnostic_conditions
from unnested
