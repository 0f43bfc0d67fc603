-- Names of datasets, columns and settings: checking them, and suggesting the one that was meant.

-- A JSON list of names, or one name, as an array. Null stays null.
CREATE OR REPLACE FUNCTION knn._names(listed jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN listed <> 'null' THEN ARRAY(SELECT jsonb_array_elements_text('[]'::jsonb || listed)) END;

-- Unlike jsonb_strip_nulls, this leaves what is nested alone.
CREATE OR REPLACE FUNCTION knn._without_nulls(given jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN given - ARRAY(SELECT key FROM jsonb_each(given) WHERE value = 'null');

CREATE OR REPLACE FUNCTION knn._quoted_list(names text[]) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT string_agg('"' || name || '"', ', ') FROM unnest(names[:20]) name)
    || CASE WHEN cardinality(names) > 20 THEN ' and ' || (cardinality(names) - 20)::text || ' more' ELSE '' END;

-- Unigrams and bigrams, which most misspellings leave in place.
CREATE OR REPLACE FUNCTION knn._ngrams(name text) RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT DISTINCT substr(' ' || lower(left(name, 100)) || ' ', place, size)
             FROM generate_series(1, least(length(name), 100) + 1) place, generate_series(1, 2) size);

-- A hint with the valid name that is most like `name` by the Dice coefficient, or else with all of them.
CREATE OR REPLACE FUNCTION knn._suggestion(name text, valid text[]) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce((
    SELECT 'Did you mean "' || option || '"?'
    FROM knn._ngrams(name) given, unnest(valid) option, knn._ngrams(option) pieces, LATERAL (
        SELECT 2.0 * count(*) / (cardinality(given) + cardinality(pieces)) AS likeness
        FROM unnest(pieces) piece WHERE piece = ANY (given)
    ) compared
    WHERE likeness >= 0.55 ORDER BY likeness DESC, option LIMIT 1
), 'Choose from: ' || knn._quoted_list(valid) || '.');

-- Raises for the first of `names` that is not valid.
CREATE OR REPLACE FUNCTION knn._require_known(dataset text, what text, names text[], valid text[]) RETURNS void
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    name text;
BEGIN
    FOR name IN SELECT given FROM unnest(names) given WHERE (given = ANY (valid)) IS NOT TRUE LOOP
        RAISE invalid_parameter_value USING
            MESSAGE = format('Unknown %s "%s" for dataset "%s".', what, left(name, 100), dataset),
            HINT = coalesce(knn._suggestion(name, valid), 'There is none to choose from.');
    END LOOP;
END $$;

-- Raises unless `given` is a JSON object whose keys are all valid.
CREATE OR REPLACE FUNCTION knn._require_keys(dataset text, what text, given jsonb, valid text[]) RETURNS void
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF jsonb_typeof(given) IS DISTINCT FROM 'object' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The %ss of dataset "%s" must be a JSON object, not %s.',
                             what, dataset, coalesce(left(given::text, 80), 'null')),
            HINT = format('Map each %s to its value, as in {"%s": ...}.', what, valid[1]);
    END IF;
    PERFORM knn._require_known(dataset, what, ARRAY(SELECT jsonb_object_keys(given)), valid);
END $$;

CREATE OR REPLACE FUNCTION knn._check_dataset_name(name text) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF octet_length(name) > 63 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('The dataset name "%s" has %s bytes, and the limit is 63.', left(name, 100), octet_length(name)),
            HINT = 'Choose a shorter one.';
    ELSIF coalesce(name, '') = '' OR starts_with(name, '_knn_') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('A dataset cannot be called "%s".', name),
            HINT = 'Choose a name that is not empty and does not start with _knn_.';
    END IF;
END $$;

-- A column's name in Postgres, which refuses some names and would silently cut long ones short.
CREATE OR REPLACE FUNCTION knn._stored_name(name text, all_names text[]) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN octet_length(name) BETWEEN 1 AND 63 AND NOT starts_with(name, '_knn_')
         AND name <> ALL ('{tableoid,xmin,xmax,cmin,cmax,ctid}') THEN name
    WHEN name = ANY ('{tableoid,xmin,xmax,cmin,cmax,ctid}') AND name || '_' <> ALL (all_names) THEN name || '_'
    ELSE (SELECT start FROM generate_series(54, 0, -1) size, left(ltrim(name, '_'), size) start
          WHERE octet_length(start) <= 54 ORDER BY size DESC LIMIT 1)
         || '_' || left(encode(sha256(textsend(name)), 'hex'), 8)
END;

CREATE OR REPLACE FUNCTION knn._check_column_names(names text[]) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    long text := (SELECT name FROM unnest(names) name WHERE length(name) > @max_name_length@ LIMIT 1);
    repeated text := (SELECT name FROM unnest(names) name GROUP BY name HAVING count(*) > 1 LIMIT 1);
BEGIN
    IF cardinality(names) > @max_columns@ + 1 THEN  -- one is the id
        RAISE program_limit_exceeded USING
            MESSAGE = format('There are %s columns besides the id, and the limit is @max_columns:,@.', cardinality(names) - 1),
            HINT = 'Give wide numeric data as a vector.';
    ELSIF long IS NOT NULL THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('The name of column "%s..." has more than @max_name_length:,@ characters.', left(long, 40)),
            HINT = 'Rename it.';
    ELSIF repeated IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Two columns are named "%s".', repeated), HINT = 'Rename one.';
    END IF;
END $$;
