-- The change log, from which clients bring their copies up to date.

-- Whether a transaction committed between two snapshots. The second test also ignores entries restored from a server whose
-- transaction ids ran further.
CREATE OR REPLACE FUNCTION knn._committed_between(xid xid8, earlier pg_snapshot, later pg_snapshot) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN NOT pg_visible_in_snapshot(xid, earlier) AND pg_visible_in_snapshot(xid, later);

-- Keeps the latest 1,000 entries or 100,000 ids, and one `pruned` entry in place of the rest. It deletes only transactions
-- older than all running ones, so a client that has just reloaded is already past that entry.
CREATE OR REPLACE FUNCTION knn._prune_log(dataset_id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
DECLARE
    now pg_snapshot := pg_current_snapshot();
    cutoff bigint;
BEGIN
    SELECT coalesce(max(number) FILTER (WHERE ids > 100000), min(number) FILTER (WHERE place > 1000)) INTO cutoff
    FROM (SELECT number, sum(written) OVER newest AS ids, row_number() OVER newest AS place FROM knn._log
          WHERE dataset = dataset_id WINDOW newest AS (ORDER BY number DESC ROWS UNBOUNDED PRECEDING) LIMIT 1001) recent;
    IF cutoff IS NULL OR pg_snapshot_xmin(now) <= (SELECT xid FROM knn._log WHERE dataset = dataset_id AND number = cutoff
                                                   AND (xid < pg_snapshot_xmax(now) OR xid = pg_current_xact_id())) THEN
        RETURN;
    END IF;
    WITH gone AS (
        DELETE FROM knn._log WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM knn._log
            WHERE dataset = dataset_id AND number <= cutoff
                AND (xid < pg_snapshot_xmin(now) OR (xid >= pg_snapshot_xmax(now) AND xid <> pg_current_xact_id()))
            FOR UPDATE SKIP LOCKED))
        RETURNING xid
    )
    INSERT INTO knn._log (dataset, xid, pruned)
    SELECT dataset_id, xid, true FROM gone WHERE xid < pg_snapshot_xmin(now) ORDER BY xid DESC LIMIT 1;
EXCEPTION WHEN serialization_failure THEN
    NULL;  -- under REPEATABLE READ, another writer has pruned them already
END $$;

-- How many rows have changed since a fit. Every 50th entry carries the sum so far, so only a few are read.
-- This and pruning skip the log's policy, which costs more than they do. Such counts are public in pg_stat_user_tables.
CREATE OR REPLACE FUNCTION knn._changed_rows(dataset_id uuid, counted_from bigint, OUT total bigint, OUT is_sum_due boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET enable_bitmapscan = off AS $$
BEGIN
    SELECT coalesce(sum(changed) FILTER (WHERE number > counted_from), 0), count(*) >= 50 INTO total, is_sum_due
    FROM knn._log WHERE dataset = dataset_id AND number >= coalesce(
        (SELECT number FROM knn._log WHERE dataset = dataset_id AND summed ORDER BY number DESC LIMIT 1), 0);
END $$;

-- Logs a write, and returns how many rows have changed since the fit.
CREATE OR REPLACE FUNCTION knn._log_write(fit knn._fits, ids text[], changed bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    before record := knn._changed_rows(fit.dataset, fit.counted_from);
BEGIN
    INSERT INTO knn._log (dataset, ids, written, changed, summed)
    VALUES (fit.dataset, ids, coalesce(cardinality(ids), 0),
            changed + CASE WHEN before.is_sum_due THEN before.total ELSE 0 END, before.is_sum_due);
    IF before.is_sum_due THEN
        PERFORM knn._prune_log(fit.dataset);
    END IF;
    RETURN before.total + changed;
END $$;

-- Tells clients to reload, after pgknn itself has rewritten the rows.
CREATE OR REPLACE FUNCTION knn._log_reload(dataset_id uuid) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO knn._log (dataset, is_edit) VALUES (dataset_id, false);
END;

-- A fingerprint that changes with any DDL that can change a table's contents without a logged write: DDL on its columns,
-- key, name, triggers, parents or children. Null while a trigger is disabled, since writes then go unlogged.
CREATE OR REPLACE FUNCTION knn._ddl_fingerprint(relation regclass) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT concat_ws(',', sum(t.xmin::text::bigint), hashtextextended(knn._name_parts(relation)::text, 0),
                         (SELECT sum(a.xmin::text::bigint) FROM pg_catalog.pg_attribute a WHERE attrelid = relation AND attnum > 0),
                         EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE conrelid = relation AND contype = 'p'),
                         EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = relation))
        FROM pg_catalog.pg_trigger t WHERE tgrelid = relation AND starts_with(tgname, '_knn_')
        HAVING count(*) FILTER (WHERE tgenabled = 'A') = 4);
END $$;

-- A client's one round trip: its rights, and what has happened since the `snapshot` that its last call was given, which
-- is Postgres's snapshot and the table's DDL fingerprint. `version` ends in ":" and the revision. What comes before differs
-- for a replaced dataset, a renamed enum value, and a restored or restarted server, where no row may be kept.
CREATE OR REPLACE FUNCTION knn._changes(name text, last_snapshot text, OUT version text, OUT snapshot text,
                                        OUT reload boolean, OUT ids text[], OUT secured boolean)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now pg_snapshot := pg_current_snapshot();
    since pg_snapshot := split_part(last_snapshot, '/', 1);
    dataset_id uuid;
    relation regclass;
    fingerprint text;
    written bigint;
BEGIN
    -- Recovery from a backend's crash keeps the postmaster and may use transaction ids again. It resets the statistics.
    SELECT r.uuid, r.relation, r.secured,
           concat(r.uuid, '/', r.relation::oid, '/', date_part('epoch', pg_postmaster_start_time()),
                  '/', date_part('epoch', pg_stat_get_bgwriter_stat_reset_time()), '/', (
                      -- Renaming an enum's value changes rows without writing them.
                      SELECT sum(hashtextextended(e.enumlabel, e.oid::bigint)) FROM pg_catalog.pg_enum e
                      WHERE e.enumtypid = ANY (ARRAY(SELECT refobjid FROM pg_catalog.pg_depend
                                                     WHERE classid = 'pg_catalog.pg_class'::regclass AND objid = r.relation))
                  ), ':', r.revision)
    INTO dataset_id, relation, secured, version FROM knn._readable r WHERE r.name = _changes.name;
    IF NOT FOUND THEN
        PERFORM knn._raise_not_found(name);
    ELSIF since::text = now::text AND NOT pg_is_in_recovery() THEN
        snapshot := last_snapshot;
        reload := secured;
        RETURN;
    END IF;
    fingerprint := knn._ddl_fingerprint(relation);
    snapshot := concat(now, '/', fingerprint);
    reload := (secured OR fingerprint <> split_part(last_snapshot, '/', 2) OR pg_snapshot_xmax(since) > pg_snapshot_xmax(now)) IS NOT FALSE;
    IF reload THEN
        RETURN;
    ELSIF pg_is_in_recovery() THEN  -- a standby's snapshots do not list the transactions under way
        since := concat(pg_snapshot_xmin(since), ':', pg_snapshot_xmin(since), ':');
    END IF;

    SELECT coalesce(bool_or(l.ids IS NULL) OR sum(l.written) > 100000, false), sum(l.written) INTO reload, written
    FROM knn._readable_log l
    WHERE l.dataset = dataset_id AND l.xid >= pg_snapshot_xmin(since)
        AND (knn._committed_between(l.xid, since, now) OR (l.pruned AND l.xid < pg_snapshot_xmin(now)));
    IF written > 0 AND NOT reload THEN
        ids := ARRAY(SELECT DISTINCT unnest(l.ids) FROM knn._readable_log l
                     WHERE l.dataset = dataset_id AND l.xid >= pg_snapshot_xmin(since)
                         AND knn._committed_between(l.xid, since, now));
    END IF;
END $$;
