-- Reading the log from a mark that was stored with something derived from the rows.

-- The mark for what this statement sees: take it in the statement that reads the rows, or in an earlier one. It is a snapshot
-- and the table's DDL fingerprint, which a restore changes too. The caller's own writes stay after it, since more may follow.
CREATE OR REPLACE FUNCTION knn._log_mark(dataset_id uuid) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    now pg_snapshot := pg_current_snapshot();
    own xid8 := pg_current_xact_id_if_assigned();
BEGIN
    IF own < pg_snapshot_xmax(now) THEN
        now := concat(least(own, pg_snapshot_xmin(now)), ':', pg_snapshot_xmax(now), ':',
                      array_to_string(ARRAY(SELECT pg_snapshot_xip(now) UNION SELECT own ORDER BY 1), ','));
    END IF;
    RETURN concat(now, '/', (SELECT knn._ddl_fingerprint(relation) FROM knn._job_datasets WHERE uuid = dataset_id));
END $$;

-- The ids of the rows whose searched columns were written after a knn._log_mark, by the caller's own transaction too. Null if
-- the log cannot tell: after a large write, pruning, DDL or a restore, and for a role that may not read every row.
-- Given a `partition_key`, it may leave out those of other partitions, though `is_written` tells of them too.
CREATE OR REPLACE FUNCTION knn._writes_since(dataset_id uuid, relation regclass, mark text, partition_key text, OUT ids text[], OUT is_written boolean)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now pg_snapshot := pg_current_snapshot();
    since pg_snapshot := split_part(mark, '/', 1);
    own xid8 := pg_current_xact_id_if_assigned();
BEGIN
    IF (has_table_privilege(relation, 'SELECT') AND NOT row_security_active(relation) AND pg_snapshot_xmax(since) <= pg_snapshot_xmax(now)
        AND knn._ddl_fingerprint(relation) = split_part(mark, '/', 2)) IS NOT TRUE THEN
        RETURN;
    END IF;
    SELECT count(*) > 0, coalesce(array_agg(DISTINCT id COLLATE "C"), '{}') INTO is_written, ids
    FROM (SELECT unnest(coalesce(l.ids, '{NULL}')) FROM knn._readable_log l
          WHERE l.dataset = dataset_id AND l.is_searched AND l.xid >= pg_snapshot_xmin(since) AND (l.partition = partition_key) IS NOT FALSE
              AND (l.pruned OR NOT pg_visible_in_snapshot(l.xid, since)) AND (l.xid < pg_snapshot_xmax(now) OR l.xid = own)) AS written (id);
    IF array_position(ids, NULL) IS NOT NULL THEN
        ids := NULL;
    ELSIF partition_key IS NOT NULL AND NOT is_written THEN
        is_written := EXISTS (SELECT FROM knn._readable_log l WHERE l.dataset = dataset_id AND l.is_searched AND l.xid >= pg_snapshot_xmin(since)
                                  AND NOT pg_visible_in_snapshot(l.xid, since));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION knn._ids_written_since(dataset_id uuid, mark text) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ids FROM knn._job_datasets, knn._writes_since(uuid, relation, mark, NULL) WHERE uuid = dataset_id);
END $$;
