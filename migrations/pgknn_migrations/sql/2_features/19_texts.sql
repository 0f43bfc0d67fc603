-- Text features. A text is compared by its embedding, which is looked up in a table of pgknn's own by the row's id and the text's
-- digest. So a row whose text has changed has none until it is embedded again, and everything else sees a vector that may be null.
--
-- The column's `parameters` are the model. Its `embedding` has the table's `store`, the row's `id` column, and `stored`, the name
-- under which clients read the vector.

CREATE OR REPLACE FUNCTION knn._embedding_table(store uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data.' || knn._internal_name('embeddings', store);

-- A null counts as the empty text.
CREATE OR REPLACE FUNCTION knn._text_digest(value text) RETURNS bytea LANGUAGE sql STABLE PARALLEL SAFE
RETURN sha256(convert_to(coalesce(value, ''), 'UTF8'));

-- SQL for a stored row's embedding. `prefix` is an alias with its dot.
CREATE OR REPLACE FUNCTION knn._embedding_sql(col jsonb, prefix text DEFAULT '') RETURNS text LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN format('(SELECT _knn_vector FROM %s WHERE _knn_row = %s::text COLLATE "C" AND _knn_digest = knn._text_digest(%s%I::text))',
                  knn._embedding_table((col #>> '{embedding,store}')::uuid), knn._id_sql(col #> '{embedding,id}', prefix), prefix, col ->> 'stored');
END $$;

-- What the kind adds to the description of a column.
CREATE OR REPLACE FUNCTION knn._text_kind(description jsonb, col jsonb, model jsonb) RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE
RETURN jsonb_build_object('verbatim', true, 'parameters', model, 'embedding', jsonb_build_object(
    'store', description #> '{inferred,embeddings}', 'stored', '_knn_' || md5(col ->> 'stored'), 'id', knn._column_in_role(description, 'id')));

-- The names of the text features.
CREATE OR REPLACE FUNCTION knn._text_features(description jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF NOT description -> 'options' ? 'text' THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT col ->> 'name' FROM knn._feature_columns(description) col WHERE col ->> 'kind' = 'text');
END $$;

-- The description by which to tell the rows that can be measured once they are embedded.
CREATE OR REPLACE FUNCTION knn._without_texts(description jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN jsonb_set(description, '{features}', (description -> 'features') - knn._text_features(description));

-- A text that fails this is missing, and has the zero vector.
CREATE OR REPLACE FUNCTION knn._is_text_given(value text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (value COLLATE "C" ~ '[^[:space:]]') IS TRUE;

CREATE OR REPLACE FUNCTION knn._has_zero_vector(vectors @vector@.vector[]) RETURNS boolean LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unnest(vectors) vector WHERE @vector@.vector_norm(vector) = 0);
END $$;

-- SQL for whether a row has anything to compare, if all features are text. Otherwise null.
CREATE OR REPLACE FUNCTION knn._has_text_test(description jsonb, prefix text) RETURNS text LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (SELECT '(' || string_agg(format('knn._is_text_given(%s%I::text)', prefix, col ->> 'stored'), ' OR ') || ')'
            FROM knn._feature_columns(description) col HAVING every(col ->> 'kind' = 'text'));
END $$;

-- SQL for each text of the rows of `source` that pass a test: its row's `id`, the `text` and its `digest`.
CREATE OR REPLACE FUNCTION knn._texts_sql(description jsonb, source text, test text DEFAULT 'true') RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT %s::text COLLATE "C" AS id, _knn_text AS text, knn._text_digest(_knn_text) AS digest
                   FROM %s r, LATERAL (VALUES %s) _knn_texts (_knn_text) WHERE %s',
                  knn._field(knn._column_in_role(description, 'id')), source,
                  coalesce(string_agg(format('(%s::text COLLATE "C")', knn._field(col)), ', '), '(NULL)'), CASE count(*) WHEN 0 THEN 'false' ELSE test END)
    FROM knn._feature_columns(description) col WHERE col ->> 'kind' = 'text'
$$;

-- The embedding of a query's text, if a row that the caller may see has that text. SQL cannot embed another, and takes only a
-- vector's literal in its place, for which this returns null.
CREATE OR REPLACE FUNCTION knn._stored_embedding(dataset text, col jsonb, value text) RETURNS @vector@.vector LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored @vector@.vector;
BEGIN
    IF NOT knn._is_text_given(value) THEN
        RETURN array_fill(0::real, ARRAY[knn._feature_width(col)]);
    END IF;
    EXECUTE format('SELECT _knn_vector FROM %s WHERE _knn_digest = $1 LIMIT 1', knn._embedding_table((col #>> '{embedding,store}')::uuid))
    INTO stored USING knn._text_digest(value);
    IF stored IS NULL AND (value ~ '^[[{][-+0-9.eE, ]+[]}]$') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('SQL cannot embed text, and no embedded row of dataset "%s" has %L in "%s".', dataset, left(value, 80), col ->> 'name'),
            HINT = format('Use knn.predict_into, ask from Python, or give the vector that the model %s makes of it. A row that was just '
                          'written waits for a worker.', col #> '{parameters,name}');
    END IF;
    RETURN stored;
END $$;
