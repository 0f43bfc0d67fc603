-- The table of a dataset's embeddings: who may read and write it, making it and dropping it.

-- The three functions that each table's policies call, and that so keep their signatures. A write's trigger runs as the owner,
-- and must not scan the table even if row-level security is forced.
CREATE OR REPLACE FUNCTION knn._may_read_all_embeddings(dataset_id uuid) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM knn._readable WHERE uuid = dataset_id AND NOT secured) OR pg_trigger_depth() > 0 AND knn._owns_dataset(dataset_id);
END $$;

CREATE OR REPLACE FUNCTION knn._may_write_embeddings(dataset_id uuid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset_id AND NOT row_security_active(relation));
END $$;

-- The texts that the caller's own grants and policies let it see.
CREATE OR REPLACE FUNCTION knn._visible_texts(dataset_id uuid) RETURNS TABLE (id text, digest bytea) LANGUAGE plpgsql STABLE PARALLEL RESTRICTED AS $$
DECLARE
    seen knn._readable := (SELECT r FROM knn._readable r WHERE r.uuid OPERATOR(pg_catalog.=) dataset_id);
BEGIN
    IF seen.uuid IS NOT NULL THEN
        RETURN QUERY EXECUTE format('SELECT id, digest FROM (%s) texts',
                                    knn._texts_sql(knn._current_description(seen.description, seen.relation), knn._qualified_name(seen.relation)));
    END IF;
END $$;

-- Makes the table for a new dataset, and returns the uuid that the dataset must take. It belongs to the schema's owner, so its
-- policies follow the dataset's table through any change of owner, and it refers to nothing of the application's.
-- It starts with the embeddings of the dataset that is being `replaced`, if the session owns that and its model is the same.
CREATE OR REPLACE FUNCTION knn._add_embedding_table(replaced uuid, sha256 text) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    store uuid := gen_random_uuid();
    table_name text := knn._embedding_table(store);
BEGIN
    IF NOT has_schema_privilege(knn._session_role(), 'knn_data', 'CREATE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('Role "%s" may not create datasets.', knn._session_role());
    END IF;
    EXECUTE format($f$
        CREATE TABLE %1$s (_knn_row text COLLATE "C", _knn_digest bytea, _knn_vector @vector@.vector NOT NULL,
                           PRIMARY KEY (_knn_row, _knn_digest)) %3$s;
        CREATE INDEX ON %1$s (_knn_digest);
        ALTER TABLE %1$s ENABLE ROW LEVEL SECURITY;
        CREATE POLICY readers ON %1$s FOR SELECT USING (
            (SELECT knn._may_read_all_embeddings(%2$L)) OR (_knn_row, _knn_digest) IN (SELECT * FROM knn._visible_texts(%2$L)));
        CREATE POLICY owners_add ON %1$s FOR INSERT WITH CHECK ((SELECT knn._may_write_embeddings(%2$L)));
        CREATE POLICY owners_drop ON %1$s FOR DELETE USING ((SELECT knn._may_write_embeddings(%2$L)))$f$,
        table_name, store, knn._storage_options(has_vectors => true));
    PERFORM knn._revoke_defaults('TABLE', table_name);
    EXECUTE format('GRANT SELECT, INSERT, DELETE ON %s TO PUBLIC', table_name);
    IF EXISTS (SELECT FROM knn._datasets d JOIN knn._job_datasets j USING (uuid)
               WHERE uuid = replaced AND description #>> '{options,text_model,sha256}' = sha256 AND NOT secured
                   AND pg_has_role(knn._session_role(), owner, 'USAGE')
                   AND knn._owner_of(to_regclass(knn._embedding_table(replaced))) = knn._owner_of(table_name::regclass)) THEN
        EXECUTE format('INSERT INTO %s TABLE %s', table_name, knn._embedding_table(replaced));
    END IF;
    RETURN store;
END $$;

-- For staged rows with text: the `embeddings` of their description's `inferred`. Only rows with the same readers inherit any.
CREATE OR REPLACE FUNCTION knn._new_embeddings(dataset text, staged knn._staged, options jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    replaced uuid := (SELECT uuid FROM knn._datasets WHERE name = dataset
                      AND CASE WHEN staged.attached IS NULL THEN owns_table ELSE relation = staged.table_name::regclass END);
BEGIN
    IF NOT options ? 'text' THEN
        RETURN '{}';
    END IF;
    RETURN jsonb_build_object('embeddings', knn._add_embedding_table(replaced, options #>> '{text_model,sha256}'));
END $$;

-- The trigger on the catalog.
CREATE OR REPLACE FUNCTION knn._drop_embeddings() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    EXECUTE format('DROP TABLE IF EXISTS %s CASCADE', knn._embedding_table(OLD.uuid));
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION knn._drop_embeddings FROM PUBLIC;
