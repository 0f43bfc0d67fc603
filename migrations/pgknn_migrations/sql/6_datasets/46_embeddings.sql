-- Keeping the embeddings of a dataset's texts: their table, finding the rows that lack one, and storing what a model has made.
--
-- Writers do nothing for them. Upkeep looks at the rows written since the mark in knn._embedded, and queues an embed job. Storing
-- embeddings is logged as a write of their rows, so caches, fits and encodings follow as they follow any other.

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

-- The options with `text` as a list, among any `features`, and with `text_model` as an object that has at least a name.
CREATE OR REPLACE FUNCTION knn._checked_text_options(dataset text, options jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[] := coalesce(knn._names(options -> 'text'), '{}');
    model jsonb := coalesce(options -> 'text_model', to_jsonb(@default_text_model@::text));
BEGIN
    IF names = '{}' AND options ? 'text_model' THEN
        PERFORM knn._raise_bad_kind(dataset, 'text_model is given, and text names no column', 'Name the columns to embed in text.');
    ELSIF names = '{}' THEN
        RETURN options - 'text';
    END IF;
    model := CASE jsonb_typeof(model) WHEN 'string' THEN jsonb_build_object('name', model) ELSE model END;
    IF (model @@ '$.name.type() == "string" && $.name != ""') IS NOT TRUE OR array_position(names, NULL) IS NOT NULL THEN
        PERFORM knn._raise_bad_kind(dataset, format('text is %s, and text_model %s', left(options ->> 'text', 80), left(options ->> 'text_model', 80)),
                                    'Name columns in text, and a model on Hugging Face or a folder in text_model.');
    END IF;
    IF options ? 'features' THEN
        options := jsonb_set(options, '{features}', to_jsonb(knn._names(options -> 'features') || knn._names(
            to_jsonb(names) - knn._names(options -> 'features') - coalesce(knn._names(options -> 'exclude'), '{}'))));
    END IF;
    RETURN options || jsonb_build_object('text', names, 'text_model', model);
END $$;

-- Records the files of a model that SQL could only name.
CREATE OR REPLACE FUNCTION knn._record_text_model(dataset text, model jsonb) RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(dataset);
    revised knn._datasets := ds;
BEGIN
    IF NOT ds.description #> '{options,text_model}' ? 'sha256' THEN
        revised.description := knn._with_kinds(jsonb_set(ds.description, '{options,text_model}', model));
        PERFORM knn._update_catalog(ds, revised);
    END IF;
END $$;

-- The catalog row of a dataset whose embeddings the caller may change, with its table held.
CREATE OR REPLACE FUNCTION knn._embedded_dataset(dataset text) RETURNS knn._datasets LANGUAGE plpgsql AS $$
DECLARE
    ds knn._datasets;
BEGIN
    PERFORM knn._lock_relation((knn._require_owner(dataset)).relation, 'ACCESS SHARE');
    ds := knn._require_owner(dataset);
    ds.description := knn._current_description(ds.description, ds.relation);
    PERFORM knn._check_columns(ds.description);
    IF NOT ds.description -> 'options' ? 'text' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" has no text to embed.', dataset), HINT = 'Name its text columns in text when you create it.';
    ELSIF row_security_active(ds.relation) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Forced row-level security hides rows of dataset "%s" from role "%s", so their text cannot be embedded.', dataset, current_user),
            HINT = 'Give the table''s owner BYPASSRLS, or use ALTER TABLE ... NO FORCE ROW LEVEL SECURITY.';
    END IF;
    RETURN ds;
END $$;

-- knn._texts_sql for the rows whose ids are $1, or with `is_all` for every row.
CREATE OR REPLACE FUNCTION knn._row_texts_sql(ds knn._datasets, is_all boolean) RETURNS text LANGUAGE sql STABLE
RETURN knn._texts_sql(ds.description, knn._qualified_name(ds.relation),
                      CASE WHEN is_all THEN 'true' ELSE knn._id_test(ds.relation, knn._column_in_role(ds.description, 'id'), '$1', 'r.') END);

-- The same for those texts that are not embedded for their row.
CREATE OR REPLACE FUNCTION knn._unembedded_sql(ds knn._datasets, is_all boolean) RETURNS text LANGUAGE sql STABLE
RETURN format('SELECT * FROM (%s) texts WHERE NOT EXISTS (SELECT FROM %s WHERE _knn_row = id AND _knn_digest = digest)',
              knn._row_texts_sql(ds, is_all), knn._embedding_table(ds.uuid));

CREATE OR REPLACE FUNCTION knn._count_unembedded(dataset text) RETURNS bigint LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    ds knn._datasets;
    rows bigint;
BEGIN
    ds.description := knn._describe(dataset, hold => true);
    ds.uuid := ds.description ->> 'uuid';
    ds.relation := (ds.description ->> 'relation')::oid;
    EXECUTE format('SELECT count(DISTINCT id) FROM (%s) lacking', knn._unembedded_sql(ds, is_all => true)) INTO rows;
    RETURN rows;
END $$;

-- Logs that these rows have got an embedding, as the insert that it is to every search. It is no edit, which a refresh would spare.
CREATE OR REPLACE FUNCTION knn._log_embedded(ds knn._datasets, ids text[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    write record;
BEGIN
    ds.owns_table := false;  -- the values were checked as they were written
    EXECUTE format('WITH new_rows AS (SELECT * FROM %s r WHERE %s) %s', ds.relation,
                   knn._id_test(ds.relation, knn._column_in_role(ds.description, 'id'), '$1', 'r.'), knn._write_query(ds, 'INSERT', 'STATEMENT'))
    INTO write USING ids;
    INSERT INTO knn._log (dataset, is_edit, ids, written, added, changed, varied)
    VALUES (ds.uuid, false, CASE WHEN cardinality(ids) <= 10000 THEN ids END, cardinality(ids), write.moved, write.changed, (write.varied IS TRUE)::int);
END $$;

-- Gives the rows with these ids, or with null all, the `vectors` of these `digests` and those that equal texts have.
CREATE OR REPLACE FUNCTION knn._add_embeddings(ds knn._datasets, ids text[], digests bytea[], vectors @vector@.vector[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    added text[];
BEGIN
    -- In the key's order, so that two who store the same rows wait for each other and never deadlock.
    EXECUTE format('WITH added AS (
                        INSERT INTO %1$s SELECT * FROM (
                            SELECT id, digest, coalesce(vector, (SELECT _knn_vector FROM %1$s WHERE _knn_digest = digest LIMIT 1)) AS vector
                            FROM (%2$s) lacking LEFT JOIN unnest($2, $3) made (digest, vector) USING (digest) OFFSET 0) found
                        WHERE vector IS NOT NULL ORDER BY id, digest ON CONFLICT DO NOTHING RETURNING _knn_row)
                    SELECT array_agg(DISTINCT _knn_row) FROM added', knn._embedding_table(ds.uuid), knn._unembedded_sql(ds, ids IS NULL))
    INTO added USING ids, digests, vectors;
    PERFORM knn._log_embedded(ds, added);
END $$;

-- Deletes the embeddings of texts that the rows with these ids, or with null any rows, no longer have.
CREATE OR REPLACE FUNCTION knn._forget_embeddings(ds knn._datasets, ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('DELETE FROM %s WHERE %s AND NOT EXISTS (SELECT FROM (%s) texts WHERE id = _knn_row AND digest = _knn_digest)',
                   knn._embedding_table(ds.uuid), CASE WHEN ids IS NULL THEN 'true' ELSE '_knn_row = ANY ($1)' END, knn._row_texts_sql(ds, ids IS NULL))
    USING ids;
END $$;

-- The ids of the rows whose embeddings may be out of date, or null if any may be.
CREATE OR REPLACE FUNCTION knn._ids_to_survey(ds knn._datasets) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT knn._ids_written_since(dataset, mark) FROM knn._embedded WHERE dataset = ds.uuid AND features = knn._text_features(ds.description));
END $$;

-- Does all that needs no model, and lists the rows that need one. Equal texts come together, and so do those of one length.
-- `mark` is the text features followed by a knn._log_mark.
CREATE OR REPLACE FUNCTION knn._survey_texts(dataset text, OUT mark text, OUT ids text[]) LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._embedded_dataset(dataset);
    written text[];
BEGIN
    mark := knn._text_features(ds.description)::text || knn._log_mark(ds.uuid);
    DELETE FROM knn._embedded e WHERE e.dataset = ds.uuid AND features <> knn._text_features(ds.description);
    written := knn._ids_to_survey(ds);
    PERFORM knn._add_embeddings(ds, written, '{}', '{}');
    PERFORM knn._forget_embeddings(ds, written);
    EXECUTE format('SELECT ARRAY(SELECT id FROM (%s) lacking GROUP BY id ORDER BY sum(octet_length(text)), min(encode(digest, ''hex'') COLLATE "C"))',
                   knn._unembedded_sql(ds, written IS NULL))
    INTO ids USING written;
END $$;

-- The texts of these rows that need the model.
CREATE OR REPLACE FUNCTION knn._new_texts(dataset text, ids text[]) RETURNS TABLE (digest bytea, beginning text) LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._embedded_dataset(dataset);
BEGIN
    PERFORM knn._add_embeddings(ds, ids, '{}', '{}');  -- now, since an equal text may be gone by the time that the model has run
    RETURN QUERY EXECUTE format('SELECT DISTINCT ON (digest) digest, left(coalesce(text, ''''), @max_embedded_characters@) FROM (%s) lacking',
                                knn._unembedded_sql(ds, is_all => false))
    USING ids;
END $$;

-- Stores what the model of this hash has made for these rows.
CREATE OR REPLACE FUNCTION knn._store_embeddings(dataset text, sha256 text, ids text[], digests bytea[], vectors knn._vectors) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._embedded_dataset(dataset);
BEGIN
    IF ds.description #>> '{options,text_model,sha256}' IS DISTINCT FROM sha256 THEN
        PERFORM knn._raise_replaced(dataset);
    END IF;
    PERFORM knn._add_embeddings(ds, ids, digests, vectors);
    PERFORM knn._forget_embeddings(ds, ids);
END $$;

-- Notes that the rows of a survey are embedded. After many, the fit is taken anew, or it would depend on when upkeep last ran.
CREATE OR REPLACE FUNCTION knn._finish_embedding(dataset text, mark text, rows bigint) RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._embedded_dataset(dataset);
    features text[] := knn._text_features(ds.description);
    is_first boolean := knn._awaits_embeddings(ds);
BEGIN
    IF starts_with(mark, features::text) THEN
        INSERT INTO knn._embedded VALUES (ds.uuid, features, substr(mark, length(features::text) + 1))
        ON CONFLICT ON CONSTRAINT _embedded_pkey DO UPDATE SET features = excluded.features, mark = excluded.mark;
    END IF;
    IF (is_first OR rows > (knn._current_fit(ds.uuid)).rows / 2) AND NOT ds.description ? 'problems' THEN
        PERFORM knn._refit(ds);
    END IF;
    PERFORM knn._refit_if_outdated(ds.uuid);
    PERFORM knn._queue_index_if_needed(dataset, by_write => true), knn._queue_upkeep_if_needed(dataset) WHERE is_first OR rows > 0;
END $$;

-- Jobs that queue themselves would soon fill knn.jobs. Those that are kept may still have a client waiting for them.
CREATE OR REPLACE FUNCTION knn._delete_old_embed_jobs(dataset_id uuid) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM knn._jobs WHERE id IN (
        SELECT j.id FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset
        WHERE d.uuid = dataset_id AND pg_has_role(knn._session_role(), d.owner, 'USAGE') AND kind = 'embed' AND finished_at < now() - interval '1 min'
        ORDER BY j.id DESC OFFSET 10);
$$;

-- The id of an embed job that waits, which is queued if there is none.
CREATE OR REPLACE FUNCTION knn._queue_embedding(dataset text, may_be_running boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    ds knn._datasets := knn._embedded_dataset(dataset);
BEGIN
    PERFORM knn._delete_old_embed_jobs(ds.uuid);
    RETURN coalesce((SELECT max(id) FROM knn._jobs j WHERE j.dataset = ds.uuid AND kind = 'embed'
                         AND (status = 'queued' OR may_be_running AND status = 'running')), knn._queue(dataset, 'embed', '{}'));
END $$;

CREATE OR REPLACE FUNCTION knn.embed(dataset text) RETURNS bigint LANGUAGE sql
RETURN knn._queue_embedding(dataset, may_be_running => false);
COMMENT ON FUNCTION knn.embed IS
'Queues a job that embeds the texts that are not embedded yet, and returns its id. Workers queue one by themselves after a write.';

-- For a dataset that has just entered the catalog. Its fit knows nothing of the embeddings that it may have inherited.
CREATE OR REPLACE FUNCTION knn._start_embedding(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF ds.description -> 'options' ? 'text' THEN
        INSERT INTO knn._log (dataset, is_edit, ids, changed) VALUES (ds.uuid, false, '{}', 1);
        RAISE NOTICE 'Job % embeds the text of dataset "%". Until a worker has run it, the rows cannot be measured.', knn.embed(ds.name), ds.name;
    END IF;
END $$;

-- Whether the text features have never been embedded in full, so that nothing should be learned or built from the rows yet.
CREATE OR REPLACE FUNCTION knn._awaits_embeddings(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    texts text[] := knn._text_features(ds.description);
BEGIN
    IF texts = '{}' THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM knn._embedded WHERE dataset = ds.uuid AND features = texts);
END $$;

-- The test of the upkeep step. A job that has failed or was cancelled is tried again after a minute.
CREATE OR REPLACE FUNCTION knn._is_embedding_due(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT ds.description -> 'options' ? 'text' THEN
        RETURN false;
    END IF;
    RETURN knn._ids_to_survey(ds) IS DISTINCT FROM '{}'
        AND coalesce(knn._current_description(ds.description, ds.relation) -> 'problems', '{}') = '{}'
        AND NOT EXISTS (SELECT FROM knn._jobs WHERE dataset = ds.uuid AND kind = 'embed' AND status <> 'done'
                            AND (finished_at < clock_timestamp() - interval '1 min') IS NOT TRUE);
END $$;
