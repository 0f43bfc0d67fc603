-- The change log, from which clients bring their copies up to date.

-- Whether a transaction committed between two snapshots. The second test also ignores entries restored from a server whose
-- transaction ids ran further.
CREATE OR REPLACE FUNCTION knn._committed_between(xid xid8, earlier pg_snapshot, later pg_snapshot) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN NOT pg_visible_in_snapshot(xid, earlier) AND pg_visible_in_snapshot(xid, later);

-- Whether the caller owns the dataset's write function, and so has the grant option. Telling takes no query, and no snapshot.
CREATE OR REPLACE FUNCTION knn._owns_write_function(dataset_id uuid) RETURNS boolean LANGUAGE sql STABLE
RETURN has_function_privilege(to_regprocedure(knn._dataset_function('write', dataset_id)), 'EXECUTE WITH GRANT OPTION');

-- The log's policy lets either add entries. So neither an old snapshot nor a change of the table's owner can fail a write.
CREATE OR REPLACE FUNCTION knn._owns_dataset(dataset_id uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset_id);
END $$;

-- False once grants have been lost, as in a restore without them. Writes to an attached table then go on unlogged.
CREATE OR REPLACE FUNCTION knn._has_log_rights(role oid) RETURNS boolean LANGUAGE sql STABLE
RETURN has_table_privilege(role, 'knn._log'::regclass, 'INSERT') AND has_sequence_privilege(role, 'knn._clock'::regclass, 'USAGE')
    AND has_schema_privilege(role, 'knn', 'USAGE') AND has_schema_privilege(role, 'knn_data', 'USAGE');

-- Logs a statement. Null counts stand for more rows than any table has.
-- One statement in 127, and any large one, also prunes the log, and returns true. The number is prime, since datasets
-- that are written in turn share the clock.
CREATE OR REPLACE FUNCTION knn._log_write(dataset_id uuid, operation text, write knn._write) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    tick bigint := CASE WHEN write.rows = 0 THEN NULL ELSE nextval('knn._clock') END;
BEGIN
    IF tick IS NULL THEN
        RETURN false;
    END IF;
    INSERT INTO knn._log (dataset, number, ids, partition, written, is_searched, added, removed, changed, varied)
    VALUES (dataset_id, tick, write.ids, write.partition, coalesce(write.rows, 1::bigint << 32), write.is_searched IS NOT FALSE,
            CASE WHEN operation = 'DELETE' THEN 0 ELSE coalesce(write.moved, 0) END,
            CASE WHEN operation = 'INSERT' THEN 0 ELSE coalesce(write.moved, 1::bigint << 32) END,
            coalesce(write.changed, 1::bigint << 32), CASE WHEN write.varied THEN 1 ELSE 0::bigint END);
    IF tick % 127 > 0 AND write.rows <= 1000 THEN
        RETURN false;
    ELSIF current_setting('transaction_isolation') <> 'serializable' THEN
        PERFORM knn._prune_log(dataset_id);
    -- Reading the log could make serializable writers conflict, so they leave it to a worker for as long as they can.
    ELSIF pg_relation_size('knn._log') > 1000000 THEN
        PERFORM knn._prune_log(dataset_id)
        WHERE NOT EXISTS (SELECT FROM pg_locks WHERE mode = 'SIReadLock' AND pid IS DISTINCT FROM pg_backend_pid());
    END IF;
    RETURN true;
END $$;

-- Tells clients to reload, after pgknn itself has rewritten the rows.
CREATE OR REPLACE FUNCTION knn._log_reload(dataset_id uuid) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO knn._log (dataset, is_edit, written) VALUES (dataset_id, false, 1::bigint << 32);
END;

-- A fingerprint that changes with any DDL that can change a table's contents without a logged write: DDL on its columns,
-- key, name, triggers, parents or children. Null while a trigger is disabled, missing or without its rights, since writes
-- then go unlogged. Each dataset has four that always fire.
CREATE OR REPLACE FUNCTION knn._ddl_fingerprint(relation regclass) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT knn._has_log_rights(0) THEN  -- PUBLIC, which has them unless they were revoked
        IF EXISTS (SELECT FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
                   WHERE tgrelid = relation AND starts_with(proname, '_knn_') AND NOT knn._has_log_rights(proowner)) THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN (
        SELECT concat_ws(',', sum(t.xmin::text::bigint), hashtextextended(knn._name_parts(relation)::text, 0),
                         (SELECT sum(a.xmin::text::bigint) FROM pg_catalog.pg_attribute a WHERE attrelid = relation AND attnum > 0),
                         (SELECT oid FROM pg_catalog.pg_constraint WHERE conrelid = relation AND contype = 'p'),
                         EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = relation))
        FROM pg_catalog.pg_trigger t WHERE tgrelid = relation AND starts_with(tgname, '_knn_')
        HAVING count(*) FILTER (WHERE tgenabled = 'A') = 4 * (SELECT count(*) FROM knn._job_datasets d WHERE d.relation = $1));
END $$;

-- Differs after a restart. Recovery from a backend's crash keeps the postmaster and may use transaction ids again, but it
-- resets the statistics.
CREATE OR REPLACE FUNCTION knn._server_run() RETURNS text LANGUAGE sql STABLE
RETURN concat(date_part('epoch', pg_postmaster_start_time()), '+', date_part('epoch', pg_stat_get_bgwriter_stat_reset_time()));

-- A client's one round trip: its rights, and what has happened since the `snapshot` that its last call was given. That reads
-- "Postgres's snapshot/the table's DDL fingerprint/the fit's headroom|version". `version` ends in ":" and the revision. What
-- comes before differs for a replaced dataset, a renamed enum value, and a restored or restarted server, where no row may be
-- kept. `edited` tells of writes to columns that no search reads, and `refit` that the written rows need other statistics than
-- the stored ones.
CREATE OR REPLACE FUNCTION knn._changes(name text, last_snapshot text, OUT version text, OUT snapshot text,
                                        OUT reload boolean, OUT ids text[], OUT secured boolean, OUT edited boolean, OUT refit boolean)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now pg_snapshot := pg_current_snapshot();
    seen text[] := string_to_array(split_part(last_snapshot, '|', 1), '/');
    since pg_snapshot := seen[1];
    last_version text := split_part(last_snapshot, '|', 2);
    dataset_id uuid;
    relation regclass := nullif(split_part(last_version, '/', 2), '')::oid;
    revision bigint;
    fingerprint text;
    enums text;
    written bigint;
    headroom bigint;
BEGIN
    -- Nothing has changed if no transaction has ended. Rights are asked for anyway, since a backend learns of them a moment late.
    IF seen[1] = now::text AND split_part(last_version, '/', 3) = knn._server_run() AND NOT pg_is_in_recovery()
        AND has_table_privilege(relation, 'SELECT') AND NOT row_security_active(relation) THEN
        IF has_schema_privilege((knn._name_parts(relation))[1], 'USAGE') THEN
            version := last_version;
            snapshot := last_snapshot;
            reload := false;
            secured := false;
            RETURN;
        END IF;
    END IF;
    SELECT r.uuid, r.relation, r.secured, r.revision INTO dataset_id, relation, secured, revision
    FROM knn._readable r WHERE r.name = _changes.name;
    IF NOT FOUND THEN
        PERFORM knn._raise_not_found(name);
    END IF;
    fingerprint := knn._ddl_fingerprint(relation);
    -- Renaming an enum's value changes rows without writing them. A table that had no enum gains one only by DDL.
    IF (fingerprint = seen[2] AND starts_with(split_part(last_version, '/', 4), ':')) IS NOT TRUE THEN
        SELECT coalesce(sum((SELECT coalesce(sum(hashtextextended(e.enumlabel || e.enumtypid::regtype, e.oid::bigint)), 0)
                             FROM pg_catalog.pg_enum e WHERE e.enumtypid = t.oid))::text, '') INTO enums
        FROM pg_catalog.pg_type t WHERE t.typtype = 'e' AND t.oid = ANY (ARRAY(
            SELECT (SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_catalog.pg_type WHERE oid = refobjid)
            FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_class'::regclass AND objid = relation AND objsubid > 0));
    END IF;
    version := concat(dataset_id, '/', relation::oid, '/', knn._server_run(), '/', enums, ':', revision);
    snapshot := concat(now, '/', fingerprint, '/0|', version);
    reload := (secured OR fingerprint <> seen[2] OR pg_snapshot_xmax(since) > pg_snapshot_xmax(now)) IS NOT FALSE;
    IF reload THEN
        RETURN;
    ELSIF pg_is_in_recovery() THEN  -- a standby's snapshots do not list the transactions under way
        since := concat(pg_snapshot_xmin(since), ':', pg_snapshot_xmin(since), ':');
    END IF;

    SELECT coalesce(bool_or(l.ids IS NULL AND l.is_searched) OR sum(l.written) FILTER (WHERE l.is_searched) > 100000, false),
           sum(l.written) FILTER (WHERE l.is_searched), bool_or(NOT l.is_searched) INTO reload, written, edited
    FROM knn._readable_log l
    WHERE l.dataset = dataset_id AND l.is_searched IN (false, true) AND l.xid >= pg_snapshot_xmin(since)
        AND (knn._committed_between(l.xid, since, now) OR (l.pruned AND l.xid < pg_snapshot_xmin(now)));
    headroom := CASE WHEN version = last_version THEN seen[3]::bigint ELSE 0 END - coalesce(written, 0);
    IF reload THEN
        RETURN;
    ELSIF written > 0 THEN
        ids := ARRAY(SELECT DISTINCT unnest(l.ids) FROM knn._readable_log l
                     WHERE l.dataset = dataset_id AND l.is_searched AND l.xid >= pg_snapshot_xmin(since)
                         AND knn._committed_between(l.xid, since, now));
        headroom := CASE WHEN headroom < 0 THEN knn._fit_headroom(dataset_id) ELSE headroom END;
        refit := headroom < 0;
    END IF;
    snapshot := concat(now, '/', fingerprint, '/', headroom, '|', version);
END $$;
