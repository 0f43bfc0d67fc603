-- Locks on a dataset's catalog row and on its table.

-- Serializes changes to one dataset's catalog row. It is taken before any lock on the table, and never by writers of rows.
CREATE OR REPLACE FUNCTION knn._lock_dataset_name(dataset text) RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(hashtextextended('pgknn dataset ' || dataset, 0));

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

-- Whether the lock was granted in time. The SET clause undoes the timeout on return.
CREATE OR REPLACE FUNCTION knn._try_lock(relation regclass, mode text, milliseconds int) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', milliseconds::text, true);
    PERFORM knn._lock_relation(relation, mode);
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END $$;

-- The advisory lock that a session holds while it retries knn._lock_table. An index job sees it and gives way.
CREATE OR REPLACE FUNCTION knn._waiting_key(relation oid) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('pgknn waits for ' || relation::text, 0) & 9223372036854775807;

-- Locks the table by short attempts, since every query on it queues behind a waiting session. It retries until
-- lock_timeout, or else for a minute.
CREATE OR REPLACE FUNCTION knn._lock_table(relation regclass, mode text DEFAULT 'ACCESS EXCLUSIVE') RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    timeout interval := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), '1 min');
    deadline timestamptz := clock_timestamp() + timeout;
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
                                 relation, date_part('epoch', timeout)),
                HINT = format('End the open transaction (process %s in pg_stat_activity), then try again.',
                              array_to_string(holders, ', '));
        END IF;
        PERFORM pg_sleep(least(0.05 * tries, 0.5));
        tries := tries + 1;
    END LOOP;
END $$;
