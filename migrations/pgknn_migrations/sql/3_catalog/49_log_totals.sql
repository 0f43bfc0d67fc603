-- The sums over each dataset's log, and keeping the log short. Pruning leaves the sums as they are.

-- A dataset's checkpoint is the one with the latest horizon, which no pruning has passed.
CREATE OR REPLACE VIEW knn._log_totals WITH (security_barrier) AS
SELECT d.uuid AS dataset,
    ROW(coalesce((c.totals).added, 0) + coalesce(later.added, 0), coalesce((c.totals).removed, 0) + coalesce(later.removed, 0),
        coalesce((c.totals).changed, 0) + coalesce(later.changed, 0), coalesce((c.totals).varied, 0) + coalesce(later.varied, 0),
        coalesce((c.totals).written, 0) + coalesce(later.written, 0))::knn._write_counts AS totals, later.entries
FROM knn._datasets d LEFT JOIN LATERAL (
    SELECT * FROM knn._log_checkpoints WHERE dataset = d.uuid AND server_start = pg_postmaster_start_time()
    ORDER BY horizon DESC, number DESC LIMIT 1
) c ON true, LATERAL (
    SELECT sum(added) AS added, sum(removed) AS removed, sum(changed) AS changed, sum(varied) AS varied, sum(written) AS written,
        count(*) AS entries
    FROM unnest(coalesce(c.after_xids, '{0}'), coalesce(c.after_numbers, '{0}'), coalesce(c.last_xids, '{18446744073709551615}'))
        AS lacking (after_xid, after_number, last_xid),
    LATERAL (SELECT added, removed, changed, varied, written FROM knn._log
             WHERE dataset = d.uuid AND is_searched AND (xid, number) > (after_xid, after_number) AND xid <= last_xid OFFSET 0) entry
) later
WHERE has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation) OR NOT row_security_active('knn._log'::regclass);
GRANT SELECT ON knn._log_totals TO PUBLIC;

-- All that has ever been written to a dataset. Keep one reading as a mark, and subtract it from a later one. TRUNCATE removes
-- more rows than any table has. Null for a role that may not read every row.
CREATE OR REPLACE FUNCTION knn._write_totals(dataset_id uuid) RETURNS knn._write_counts
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT totals FROM knn._log_totals WHERE dataset = dataset_id);
END $$;

-- The advisory lock of whoever deletes or changes a dataset's entries. Writers only try it.
CREATE OR REPLACE FUNCTION knn._pruning_key(dataset_id uuid) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('pgknn log ' || dataset_id::text, 0);

-- Keeps the latest 1,000 entries or 100,000 ids of one sort, and one `pruned` entry with the sums of the rest. It deletes only
-- transactions before `horizon`, so a client that has just reloaded is already past that entry, and those that a restore has
-- brought from the future. Returns the oldest xid that may be left: deleted entries stay in the index until a vacuum.
-- It keeps up to 10,000 entries that a large encoding has yet to fold in, since without them every row would be compared.
CREATE OR REPLACE FUNCTION knn._prune_entries(dataset_id uuid, searched boolean, oldest xid8, horizon xid8) RETURNS xid8
LANGUAGE plpgsql AS $$
DECLARE
    cutoff xid8;
    marker xid8;
    unfolded xid8 := (SELECT min(xmin) FROM (SELECT pg_snapshot_xmin(split_part(mark, '/', 1)::pg_snapshot) FROM knn._encodings
                      WHERE dataset = dataset_id AND rows > 20000 AND searched) AS marks (xmin) WHERE xmin > oldest);
BEGIN
    SELECT xid INTO cutoff FROM (
        SELECT xid, pruned, sum(written) OVER newest AS ids, row_number() OVER newest AS place FROM knn._log
        WHERE dataset = dataset_id AND is_searched = searched AND xid >= oldest AND xid < horizon
        WINDOW newest AS (ORDER BY xid DESC, number DESC ROWS UNBOUNDED PRECEDING)) recent
    WHERE (ids > 100000 OR place > CASE WHEN xid >= unfolded THEN 10000 ELSE 1000 END) AND NOT pruned LIMIT 1;
    WITH gone AS (
        DELETE FROM knn._log WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM knn._log WHERE dataset = dataset_id AND is_searched = searched AND xid BETWEEN oldest AND cutoff
            UNION ALL
            SELECT ctid FROM knn._log WHERE dataset = dataset_id AND is_searched = searched AND oldest = '0'
                AND xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid IS DISTINCT FROM pg_current_xact_id_if_assigned()))
        RETURNING is_edit, added, removed, changed, varied, written
    )
    INSERT INTO knn._log (dataset, is_searched, xid, pruned, is_edit, added, removed, changed, varied, written)
    SELECT dataset_id, searched, coalesce(cutoff, '1'), true, bool_or(is_edit), sum(added), sum(removed), sum(changed), sum(varied), sum(written)
    FROM gone HAVING count(*) > 0
    RETURNING xid INTO marker;
    RETURN coalesce(marker, greatest(oldest, '1'));
END $$;

-- Adds a checkpoint, and prunes unless another transaction is doing so. It never waits, and never fails for a concurrent one.
-- Anyone may call it, since it changes no answer.
CREATE OR REPLACE FUNCTION knn._prune_log(dataset_id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    own xid8 := pg_current_xact_id();
    has_lock boolean := pg_try_advisory_xact_lock(knn._pruning_key(dataset_id));
    last knn._log_checkpoints;
    new knn._log_checkpoints;
BEGIN
    SELECT * INTO last FROM knn._log_checkpoints WHERE dataset = dataset_id AND server_start = pg_postmaster_start_time()
    ORDER BY horizon DESC, number DESC LIMIT 1;
    SELECT dataset, pg_snapshot_xmin(now), next, pg_postmaster_start_time(), totals, after_xids, after_numbers, last_xids,
        coalesce(last.oldest, '{0,0}') INTO new
    FROM knn._log_totals, pg_current_snapshot() now, nextval('knn._clock') next, LATERAL (
        SELECT array_agg(low) AS after_xids, array_agg(after) AS after_numbers, array_agg(high) AS last_xids FROM (
            SELECT running, 0, running FROM pg_snapshot_xip(now) running
            UNION ALL SELECT own, next, own  -- this transaction may write more
            UNION ALL SELECT pg_snapshot_xmax(now), 0, (own::text::bigint - 1)::text::xid8 WHERE own > pg_snapshot_xmax(now)
            UNION ALL SELECT greatest(pg_snapshot_xmax(now), (own::text::bigint + 1)::text::xid8), 0, '18446744073709551615'
        ) ranges (low, after, high)) lacking
    WHERE dataset = dataset_id;
    IF NOT FOUND OR last.horizon IS NULL AND NOT has_lock THEN  -- the first must also delete what a restore has brought
        RETURN;
    ELSIF has_lock THEN
        DELETE FROM knn._log_checkpoints WHERE dataset = dataset_id
            AND ((horizon, number) < (new.horizon, new.number) OR server_start <> new.server_start);
        IF new.horizon IS DISTINCT FROM last.horizon THEN
            new.oldest := ARRAY[knn._prune_entries(dataset_id, true, new.oldest[1], new.horizon),
                                knn._prune_entries(dataset_id, false, new.oldest[2], new.horizon)];
        END IF;
    END IF;
    INSERT INTO knn._log_checkpoints SELECT new.*;
EXCEPTION WHEN serialization_failure THEN
    NULL;  -- under REPEATABLE READ, another writer has pruned them already
END $$;

-- Whether writers have left the log long, as serializable ones do, or a restart has left it without a checkpoint.
CREATE OR REPLACE FUNCTION knn._needs_pruning(dataset_id uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT entries > 300 FROM knn._log_totals WHERE dataset = dataset_id) OR EXISTS (
        SELECT FROM knn._log WHERE dataset = dataset_id AND xid < pg_snapshot_xmin(pg_current_snapshot()) OFFSET 2500);
END $$;

-- The trigger on the catalog. As the schema's owner, since the log's policy looks for the row that has just gone.
CREATE OR REPLACE FUNCTION knn._delete_log() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(knn._pruning_key(OLD.uuid));
    DELETE FROM knn._log WHERE dataset = OLD.uuid;
    DELETE FROM knn._log_checkpoints WHERE dataset = OLD.uuid;
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION knn._delete_log FROM PUBLIC;
