-- Ownership, and the rights that a change to a dataset runs with.

-- The dataset's catalog row. Raises unless the caller owns its table.
CREATE OR REPLACE FUNCTION knn._require_owner(dataset text) RETURNS knn._datasets LANGUAGE plpgsql STABLE AS $$
DECLARE
    ds knn._datasets;
    owner regrole;
BEGIN
    SELECT * INTO ds FROM knn._datasets WHERE name = dataset AND pg_has_role(knn._owner_of(relation), 'USAGE');
    IF FOUND THEN
        RETURN ds;
    END IF;
    SELECT d.owner INTO owner FROM knn._job_datasets d WHERE d.name = dataset;
    IF NOT pg_has_role(owner, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" does not own dataset "%s", so it cannot change it.', current_user, dataset),
            HINT = format('Ask its owner, %s.', owner);
    END IF;
    PERFORM knn._raise_not_found(dataset);
END $$;

-- Locks a dataset that the caller owns against other catalog changes, and returns its catalog row.
CREATE OR REPLACE FUNCTION knn._lock_dataset(dataset text) RETURNS knn._datasets LANGUAGE plpgsql AS $$
DECLARE
    ds knn._datasets;
BEGIN
    PERFORM knn._require_owner(dataset);  -- before the lock too, so that only an owner can hold it
    PERFORM knn._lock_dataset_name(dataset);
    ds := knn._require_owner(dataset);
    ds.description := knn._current_description(ds.description, ds.relation);
    RETURN ds;
END $$;

-- Raises if the caller, who owns the dataset, does not see all its rows. `consequence` ends the message.
CREATE OR REPLACE FUNCTION knn._require_all_rows(ds knn._datasets, consequence text) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF row_security_active(ds.relation) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Forced row-level security hides rows of dataset "%s" from role "%s", %s.', ds.name, current_user, consequence),
            HINT = 'Give the table''s owner BYPASSRLS, or use ALTER TABLE ... NO FORCE ROW LEVEL SECURITY.';
    END IF;
END $$;

-- Turns FORCE ROW LEVEL SECURITY off, so that the owner sees every row. Returns the table if it did, to be passed to
-- knn._force_row_security before the commit.
CREATE OR REPLACE FUNCTION knn._unforce_row_security(relation regclass) RETURNS regclass LANGUAGE plpgsql AS $$
BEGIN
    IF NOT row_security_active(relation) THEN
        RETURN NULL;
    END IF;
    PERFORM knn._lock_table(relation);
    EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', relation);
    RETURN relation;
END $$;

CREATE OR REPLACE FUNCTION knn._force_row_security(unforced regclass) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', unforced);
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
