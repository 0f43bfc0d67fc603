-- The triggers on a dataset's table: creating, checking, restoring and dropping them.

-- The triggers that call a dataset's write function. The last is for logical replication.
CREATE OR REPLACE FUNCTION knn._write_triggers() RETURNS TABLE (name text, event text, clauses text, firing text)
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    VALUES ('_knn_insert', 'INSERT', 'REFERENCING NEW TABLE AS new_rows', 'ALWAYS'),
           ('_knn_update', 'UPDATE', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows', 'ALWAYS'),
           ('_knn_delete', 'DELETE', 'REFERENCING OLD TABLE AS old_rows', 'ALWAYS'),
           ('_knn_truncate', 'TRUNCATE', '', 'ALWAYS'),
           ('_knn_apply', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW WHEN (knn._is_applying_rows())', 'REPLICA');
END;

-- Makes Postgres refuse to drop or retype these columns, by a trigger that lists them and never fires. Its name is the
-- advice that Postgres's error then quotes.
CREATE OR REPLACE FUNCTION knn._protect_columns(relation regclass, columns name[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER "_knn_: to change these columns, replace the dataset" BEFORE UPDATE OF %s ON %s
                    WHEN (false) EXECUTE FUNCTION pg_catalog.suppress_redundant_updates_trigger()',
                   (SELECT string_agg(quote_ident(stored), ', ') FROM unnest(columns) stored), relation);
END $$;

CREATE OR REPLACE FUNCTION knn._enable_triggers(relation regclass, enabled boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s ', relation) || (
        SELECT string_agg(format('%s TRIGGER %I', CASE WHEN enabled THEN 'ENABLE ' || firing ELSE 'DISABLE' END, name), ', ')
        FROM knn._write_triggers());
END $$;

-- Creates the dataset's two SECURITY DEFINER functions and the triggers on its table. A migration cannot replace those
-- functions, so the ones that they call keep their signatures.
CREATE OR REPLACE FUNCTION knn._create_triggers(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $attach$
DECLARE
    write text := knn._dataset_function('write', ds.uuid);
    settle text := knn._dataset_function('settle', ds.uuid);
    as_owner text := 'SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan';
    trigger record;
BEGIN
    EXECUTE format($create$
        CREATE FUNCTION %1$s RETURNS trigger LANGUAGE plpgsql %3$s AS $$
        DECLARE
            ds knn._datasets := knn._written_dataset(TG_RELID);
            write knn._write;
        BEGIN
            EXECUTE knn._write_query(ds, TG_OP, TG_LEVEL) INTO write USING NEW, OLD;
            PERFORM knn._after_write(ds, TG_OP, write);
            RETURN NULL;
        END $$;
        CREATE FUNCTION %2$s RETURNS void LANGUAGE sql %3$s RETURN knn._refit_if_overtaken(%4$L);
        REVOKE EXECUTE ON FUNCTION %1$s FROM PUBLIC;
        GRANT EXECUTE ON FUNCTION %2$s TO PUBLIC;
        ALTER FUNCTION %1$s OWNER TO %5$s;
        ALTER FUNCTION %2$s OWNER TO %5$s;
    $create$, write, settle, as_owner, ds.uuid, knn._owner_of(ds.relation));

    FOR trigger IN SELECT * FROM knn._write_triggers() LOOP
        EXECUTE format('CREATE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION %s',
                       trigger.name, trigger.event, ds.relation, trigger.clauses, write);
    END LOOP;
    PERFORM knn._enable_triggers(ds.relation, true);
    PERFORM knn._protect_columns(ds.relation, ds.stored_columns) WHERE ds.owns_table;
END $attach$;

-- Drops a dataset's functions once no trigger uses them. As the schema's owner, since they may be a former owner's.
CREATE OR REPLACE FUNCTION knn._drop_functions(dataset_id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    EXECUTE format('DROP FUNCTION IF EXISTS %s, %s',
                   knn._dataset_function('write', dataset_id), knn._dataset_function('settle', dataset_id));
END $$;

CREATE OR REPLACE FUNCTION knn._drop_triggers(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    trigger name;
BEGIN
    FOR trigger IN SELECT tgname FROM pg_trigger WHERE tgrelid = ds.relation AND starts_with(tgname, '_knn_') LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', trigger, ds.relation);
    END LOOP;
    PERFORM knn._drop_functions(ds.uuid);
END $$;

-- Whether the triggers are all there, enabled, and run as the table's owner.
CREATE OR REPLACE FUNCTION knn._has_intact_triggers(relation regclass) RETURNS boolean LANGUAGE sql STABLE
RETURN NOT EXISTS (
    SELECT name, left(firing, 1) FROM knn._write_triggers()
    EXCEPT SELECT t.tgname::text, t.tgenabled::text FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    WHERE t.tgrelid = relation AND p.proowner = knn._owner_of(relation));

-- Deletes the catalog row of a dataset whose table was dropped by hand, and says whether there was one. It has no owner
-- left, so anyone may.
CREATE OR REPLACE FUNCTION knn._delete_orphan(dataset text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dataset_id uuid;
BEGIN
    DELETE FROM knn._datasets WHERE name = dataset AND knn._owner_of(relation) IS NULL RETURNING uuid INTO dataset_id;
    IF FOUND THEN
        PERFORM knn._drop_functions(dataset_id);
    END IF;
    RETURN dataset_id IS NOT NULL;
END $$;

-- The name of a column that DDL by hand has removed, retyped or, for the id, left without its key. Null if there is none.
CREATE OR REPLACE FUNCTION knn._altered_column(ds knn._datasets) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns jsonb := knn._columns_of(ds.relation, '{}');
BEGIN
    RETURN (
        SELECT was ->> 'name' FROM jsonb_array_elements(ds.description -> 'columns') was
        WHERE NOT columns @> jsonb_build_array(jsonb_build_object('stored', was -> 'stored', 'sql_type', was -> 'sql_type'))
           OR was -> 'name' = ds.description -> 'id' AND NOT EXISTS (
               SELECT FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
               WHERE conrelid = ds.relation AND contype = 'p' AND attname = was ->> 'stored')
        LIMIT 1);
END $$;

-- Creates the triggers again after a user's DDL, if the columns still have the types described. Returns the catalog row.
CREATE OR REPLACE FUNCTION knn._restore_triggers(ds knn._datasets) RETURNS knn._datasets LANGUAGE plpgsql AS $$
DECLARE
    invalid text;
BEGIN
    PERFORM knn._lock_table(ds.relation);
    invalid := knn._altered_column(ds);
    IF invalid IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" no longer has the column "%s" as it was made.', ds.name, invalid),
            HINT = 'Give the column back its name and type, and the id its primary key. Or replace the dataset.';
    END IF;
    UPDATE knn._datasets SET stored_columns = ARRAY(SELECT stored FROM unnest(knn._attribute_names(relation)) stored WHERE stored = ANY (stored_columns))
    WHERE uuid = ds.uuid RETURNING stored_columns INTO ds.stored_columns;
    PERFORM knn._drop_triggers(ds), knn._create_triggers(ds);
    RETURN ds;
END $$;
