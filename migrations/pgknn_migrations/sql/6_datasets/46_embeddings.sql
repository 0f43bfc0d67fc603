-- Keeping the embeddings of a dataset's texts: finding the rows that lack one, and storing what a model has made.
--
-- Writers do nothing for them. Upkeep looks at the rows written since the mark in knn._embedded, and queues an embed job. Storing
-- embeddings is logged as a write of their rows, so caches, fits and encodings follow as they follow any other.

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
    END IF;
    PERFORM knn._require_all_rows(ds, 'so their text cannot be embedded');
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
