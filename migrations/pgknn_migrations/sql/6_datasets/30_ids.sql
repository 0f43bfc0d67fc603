-- Choosing the id of a dataset that is copied from a query. It equals _choose_id in tables/training.py.

-- A name without its case, spaces and underscores.
CREATE OR REPLACE FUNCTION knn._name_key(name text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN regexp_replace(lower(name COLLATE "C"), '[[:space:]_]+', '', 'g');

-- The name for a column of generated ids: id, or else row_id, row_id_2 and so on.
CREATE OR REPLACE FUNCTION knn._generated_id_name(names text[]) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT name FROM generate_series(0, cardinality(names)) tries,
            concat(CASE WHEN tries > 0 THEN 'row_' END, 'id', CASE WHEN tries > 1 THEN '_' || tries END) name
        WHERE knn._name_key(name) <> ALL (ARRAY(SELECT knn._name_key(unnest(names)))) ORDER BY tries LIMIT 1);

-- The id when none is given: a unique column called id, else the source's primary key, else null to generate one.
CREATE OR REPLACE FUNCTION knn._choose_id(columns jsonb, source regclass, primary_key text, options jsonb, OUT id text, OUT note text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[] := knn._column_names(columns);
    col jsonb;
    is_unique boolean;
BEGIN
    -- A key stays a feature when it is the only one there could be, as a year is in a table of yearly figures.
    IF 'id' IN (SELECT knn._name_key(unnest(names))) OR primary_key = ANY (knn._names(options -> 'categorical'))
       OR primary_key IN (SELECT named.name FROM knn._named_kinds(options) named)
       OR names <@ (ARRAY[primary_key, options ->> 'target'] || knn._names(options -> 'exclude')) THEN
        primary_key := NULL;
    END IF;
    FOR col IN
        SELECT each FROM jsonb_array_elements(columns) WITH ORDINALITY given (each, place)
        WHERE (knn._name_key(each ->> 'name') = 'id' OR each ->> 'name' = primary_key AND each ->> 'type' IN ('integer', 'text'))
            AND each ->> 'kind' IN ('number', 'category')
            AND each ->> 'type' <> 'boolean' AND NOT jsonb_path_query_array(options, '$.features[*]') ? (each ->> 'name')
            AND options -> 'target' IS DISTINCT FROM each -> 'name'
        ORDER BY each ->> 'name' <> 'id', place
    LOOP
        EXECUTE format('SELECT count(DISTINCT %s) = count(*) FROM %s r',
                       format(CASE col ->> 'type' WHEN 'float' THEN 'CASE %1$s WHEN trunc(%1$s) THEN %1$s END' ELSE '%s' END,
                              knn._field(col)), source) INTO is_unique;
        IF is_unique THEN
            id := col ->> 'name';
            RETURN;
        END IF;
        note := format('Rows were given new ids, and "%s" is an ordinary column: its values do not tell the rows apart.', col ->> 'name');
    END LOOP;
END $$;
