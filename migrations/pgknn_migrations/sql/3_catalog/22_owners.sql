-- What a change to a dataset needs first: ownership and locks.

-- Changes to one dataset's catalog row take turns, before any of them locks the table. Writers of rows do not.
CREATE OR REPLACE FUNCTION knn._lock_name(dataset text) RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(hashtextextended('pgknn dataset ' || dataset, 0));

CREATE OR REPLACE FUNCTION knn._require_owner(dataset text) RETURNS knn._datasets LANGUAGE plpgsql STABLE AS $$
DECLARE
    owned knn._datasets;
    owner regrole;
BEGIN
    SELECT * INTO owned FROM knn._datasets WHERE name = dataset AND pg_has_role(knn._owner_of(relation), 'USAGE');
    IF FOUND THEN
        RETURN owned;
    END IF;
    SELECT d.owner INTO owner FROM knn._job_datasets d WHERE d.name = dataset;
    IF NOT pg_has_role(owner, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" does not own dataset "%s", so it cannot change it.', current_user, dataset),
            HINT = format('Ask its owner, %s.', owner);
    END IF;
    PERFORM knn._not_found(dataset);
END $$;

-- The catalog row of a dataset that the caller is about to change.
CREATE OR REPLACE FUNCTION knn._take(dataset text) RETURNS knn._datasets LANGUAGE plpgsql AS $$
DECLARE
    owned knn._datasets;
BEGIN
    PERFORM knn._require_owner(dataset);  -- before the lock too, so that only an owner can hold it
    PERFORM knn._lock_name(dataset);
    owned := knn._require_owner(dataset);
    owned.description := knn._with_present_labels(owned.description, owned.relation);
    RETURN owned;
END $$;

-- LOCK TABLE by OID: the name may pass to another table during the wait. False if the table has been dropped.
CREATE OR REPLACE FUNCTION knn._lock_relation(relation oid, mode text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    table_name text;
BEGIN
    LOOP
        table_name := knn._qualified_name(relation);
        IF table_name IS NULL THEN
            RETURN false;
        END IF;
        BEGIN
            EXECUTE format('LOCK TABLE %s IN %s MODE', table_name, mode);
            EXIT WHEN to_regclass(table_name) = relation;
        EXCEPTION WHEN undefined_table THEN
            NULL;
        END;
    END LOOP;
    RETURN true;
END $$;

-- The SET clause undoes the timeout on return.
CREATE OR REPLACE FUNCTION knn._try_lock(relation regclass, mode text, milliseconds int) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', milliseconds::text, true);
    PERFORM knn._lock_relation(relation, mode);
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END $$;

-- The key of the advisory lock by which an index job knows, between two tries, that a session wants the table.
CREATE OR REPLACE FUNCTION knn._waiting_key(relation oid) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('pgknn waits for ' || relation::text, 0) & 9223372036854775807;

-- Every query on a table queues behind a session that waits to lock it. So this waits briefly, lets them pass, and asks
-- again, for as long as lock_timeout allows or else for a minute.
CREATE OR REPLACE FUNCTION knn._lock_table(relation regclass, mode text DEFAULT 'ACCESS EXCLUSIVE') RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    patience interval := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), '1 min');
    deadline timestamptz := clock_timestamp() + patience;
    tries int := 1;
    holders int[];
BEGIN
    -- Longer tries outlast a stream of overlapping queries.
    WHILE NOT knn._try_lock(relation, mode, least(50 * tries, 500)) LOOP
        PERFORM pg_advisory_xact_lock_shared(knn._waiting_key(relation));
        holders := ARRAY(SELECT DISTINCT pid FROM pg_locks l JOIN pg_database d ON d.oid = l.database AND datname = current_database()
                         WHERE l.relation = _lock_table.relation AND granted AND pid <> pg_backend_pid());
        -- No try is long enough for Postgres to find a deadlock. An index build, which waits for snapshots, gives way.
        IF EXISTS (SELECT FROM pg_locks WHERE pid = ANY (holders) AND NOT granted AND locktype <> 'virtualxid'
                                          AND pg_backend_pid() = ANY (pg_blocking_pids(pid))) THEN
            RAISE deadlock_detected USING
                MESSAGE = format('A transaction that uses %s waits for this one, which needs the table to itself.', relation),
                HINT = 'Run it again.';
        ELSIF clock_timestamp() > deadline THEN
            RAISE lock_not_available USING
                MESSAGE = format('This change needs %s to itself, but it stayed in use for %s s. Nothing was changed.',
                                 relation, date_part('epoch', patience)),
                HINT = format('End the open transaction (process %s in pg_stat_activity), then try again.',
                              array_to_string(holders, ', '));
        END IF;
        PERFORM pg_sleep(least(0.05 * tries, 0.5));
        tries := tries + 1;
    END LOOP;
END $$;

-- Stops the build of a pgknn index that is about to be useless, rather than wait minutes for it to end.
CREATE OR REPLACE FUNCTION knn._stop_index_build(relation regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    PERFORM pg_cancel_backend(pid) FROM pg_stat_progress_create_index JOIN pg_class ON pg_class.oid = index_relid
    WHERE datname = current_database() AND relid = relation AND starts_with(relname, '_knn_');
EXCEPTION WHEN insufficient_privilege THEN
    NULL;  -- another role's worker
END $$;

-- Lets the owner see every row despite FORCE ROW LEVEL SECURITY. Pass the result to knn._force_policies.
CREATE OR REPLACE FUNCTION knn._lift_policies(relation regclass) RETURNS regclass LANGUAGE plpgsql AS $$
BEGIN
    IF NOT row_security_active(relation) THEN
        RETURN NULL;
    END IF;
    PERFORM knn._lock_table(relation);
    EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', relation);
    RETURN relation;
END $$;

CREATE OR REPLACE FUNCTION knn._force_policies(lifted regclass) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', lifted);
END $$;

-- Postgres runs some code that is attached to a table (casts, and functions in its indexes, constraints and
-- statistics) as whoever reads the table. This names such code if the reader has no reason to trust it.
CREATE OR REPLACE FUNCTION knn._untrusted_code(relation oid, reader name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE types (oid) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = relation AND attnum > 0
        UNION SELECT reltype FROM pg_class WHERE oid = relation
        UNION SELECT unnest(ARRAY[t.typbasetype, t.typelem]) FROM types JOIN pg_type t USING (oid)
    ), expressions (tree) AS (
        SELECT concat(indexprs, indpred) FROM pg_index WHERE indrelid = relation
        UNION ALL SELECT conbin::text FROM pg_constraint
            WHERE conrelid = relation OR contypid IN (SELECT oid FROM types WHERE oid <> 0)
        UNION ALL SELECT stxexprs::text FROM pg_statistic_ext WHERE stxrelid = relation
        UNION ALL SELECT ':funcid ' || castfunc FROM pg_cast WHERE castsource IN (SELECT oid FROM types)
    ), called (oid) AS (
        SELECT found[1]::oid FROM expressions, regexp_matches(tree, E'funcid (\\d+)', 'g') found
        UNION SELECT found[1]::oid
        FROM called JOIN pg_proc p USING (oid), regexp_matches(concat(p.prosqlbody, p.proargdefaults), E'funcid (\\d+)', 'g') found
    )
    SELECT 'the function ' || p.oid::regprocedure
    FROM called JOIN pg_proc p USING (oid)
    WHERE p.provolatile = 'v' OR p.prosqlbody IS NULL AND NOT pg_has_role(p.proowner, reader, 'USAGE')
        AND p.proowner <> (SELECT nspowner FROM pg_namespace WHERE nspname = 'knn')
    UNION ALL
    SELECT 'the relation ' || oid::regclass FROM pg_class
    WHERE oid = relation AND relkind <> 'r' OR oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = relation)
    LIMIT 1
$$;
