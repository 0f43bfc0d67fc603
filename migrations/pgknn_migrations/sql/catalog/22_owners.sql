-- What a change to a dataset needs first: ownership and locks.

-- Changes to one dataset's catalog row take turns, before any of them locks the table. Writers of rows do not.
CREATE FUNCTION knn._lock_name(dataset text) RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(hashtextextended('pgknn dataset ' || dataset, 0));

CREATE FUNCTION knn._require_owner(dataset text) RETURNS knn._datasets LANGUAGE plpgsql STABLE AS $$
DECLARE
    owned knn._datasets;
    owner regrole;
BEGIN
    SELECT * INTO owned FROM knn._datasets WHERE name = dataset AND pg_has_role(knn._owner_of(relation), 'USAGE');
    IF FOUND THEN
        RETURN owned;
    END IF;
    SELECT relowner INTO owner FROM pg_catalog.pg_class
    WHERE relname = dataset::name AND relname::text = dataset AND relnamespace = 'knn_data'::regnamespace;
    IF NOT pg_has_role(owner, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" does not own dataset "%s", so it cannot change it.', current_user, dataset),
            HINT = format('Ask its owner, %s.', owner);
    END IF;
    PERFORM knn._not_found(dataset);
END $$;

-- The catalog row of a dataset that the caller is about to change.
CREATE FUNCTION knn._take(dataset text) RETURNS knn._datasets LANGUAGE plpgsql AS $$
BEGIN
    PERFORM knn._require_owner(dataset);  -- before the lock too, so that only an owner can hold it
    PERFORM knn._lock_name(dataset);
    RETURN knn._require_owner(dataset);
END $$;

-- A concurrent index build waits for every older snapshot, this statement's included, so waiting for it deadlocks.
-- Asking again makes the build the one to give way, and its job tries again.
CREATE FUNCTION knn._lock_table(relation regclass, mode text DEFAULT 'ACCESS EXCLUSIVE') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('LOCK TABLE %s IN %s MODE', relation, mode);
EXCEPTION WHEN deadlock_detected THEN
    EXECUTE format('LOCK TABLE %s IN %s MODE', relation, mode);
END $$;

-- Stops the build of a pgknn index that is about to be useless, rather than wait minutes for it to end.
CREATE FUNCTION knn._stop_index_build(relation regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    PERFORM pg_cancel_backend(pid) FROM pg_stat_progress_create_index JOIN pg_class ON pg_class.oid = index_relid
    WHERE datname = current_database() AND relid = relation AND starts_with(relname, '_knn_');
EXCEPTION WHEN insufficient_privilege THEN
    NULL;  -- another role's worker
END $$;

-- Lets the owner see every row despite FORCE ROW LEVEL SECURITY. Pass the result to knn._force_policies.
CREATE FUNCTION knn._lift_policies(relation regclass) RETURNS regclass LANGUAGE plpgsql AS $$
BEGIN
    IF NOT row_security_active(relation) THEN
        RETURN NULL;
    END IF;
    EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', relation);
    RETURN relation;
END $$;

CREATE FUNCTION knn._force_policies(lifted regclass) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', lifted);
END $$;
