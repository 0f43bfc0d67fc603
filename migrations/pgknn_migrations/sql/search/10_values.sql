-- Values that callers give as JSON, and the filters made of them.

CREATE OR REPLACE FUNCTION knn._search_type(col jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE col ->> 'type' WHEN 'integer' THEN 'bigint' WHEN 'float' THEN 'float8'
                           WHEN 'vector' THEN 'text' ELSE col ->> 'type' END;

-- A stored column as the type that its values travel in.
CREATE OR REPLACE FUNCTION knn._stored_value(col jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN quote_ident(col ->> 'stored') || '::' || knn._search_type(col);

-- SQL for a row's target, if there is one, as its column prints it: a numeric 1.0 is not shown as 1.
-- Adding 0 turns -0 into 0.
CREATE OR REPLACE FUNCTION knn._label(target jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN format(CASE target ->> 'type' WHEN 'float' THEN '(%s + ''0'')::text' ELSE '%s::text' END,
              coalesce(quote_ident(target ->> 'stored'), 'NULL'));

-- A number as its column would store it, so that 0.1 equals the 0.1 in a `real` column.
CREATE OR REPLACE FUNCTION knn._as_stored(col jsonb, number float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN col ->> 'base_type' = 'float4' AND abs(number) BETWEEN 1e-44 AND 3e38 THEN number::real::float8
            ELSE number END;

CREATE OR REPLACE FUNCTION knn._number_name(number float8) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET extra_float_digits = 1
RETURN CASE WHEN number = trunc(number) AND abs(number) < 9e18 THEN number::bigint::text ELSE number::text END;

-- The name of a label in class_weight, which all spellings of one number share. It equals label_text in Python.
CREATE OR REPLACE FUNCTION knn._class_name(target jsonb, label text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN target ->> 'type' = 'float' AND label ~ '^-?\d{1,101}(\.\d{0,200})?(e[-+]?\d\d?)?$'
            THEN knn._number_name(knn._as_stored(target, label::float8)) ELSE label END;

-- A JSON value as Postgres prints it once cast to the column's type. Null and NaN are missing.
CREATE OR REPLACE FUNCTION knn._typed(dataset text, col jsonb, value jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    type text := col ->> 'type';
    given text := value #>> '{}';
    typed text;
BEGIN
    IF given IS NULL OR (type IN ('integer', 'float') AND lower(given) = 'nan') THEN
        RETURN NULL;
    END IF;
    IF type IN ('date', 'timestamp', 'timestamptz') AND given ~ '^\D*\d\d?[-/. ]+\d\d?[-/. ]+\d+(?![:\d])' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('For column %L of dataset %L, the date %s could be day first or month first',
                             col ->> 'name', dataset, left(value::text, 80)),
            HINT = 'Write it year first, as in 2024-12-31.';
    ELSIF jsonb_typeof(value) NOT IN ('array', 'object') THEN
        BEGIN
            IF type IN ('integer', 'float') AND jsonb_typeof(value) = 'boolean' THEN
                given := value::boolean::int;
            END IF;
            typed := CASE type
                WHEN 'text' THEN CASE col ->> 'base_type' WHEN 'bpchar' THEN rtrim(given) ELSE given END
                WHEN 'integer' THEN trim_scale(given::numeric)::text
                WHEN 'float' THEN (knn._as_stored(col, given::float8) + 0)::text  -- adding 0 turns -0 into 0
                WHEN 'boolean' THEN given::boolean::text
                WHEN 'date' THEN given::timestamp::text  -- a bound may fall within a day
                WHEN 'timestamp' THEN given::timestamp::text
                WHEN 'timestamptz' THEN given::timestamptz::text
            END;
        EXCEPTION WHEN data_exception THEN
            NULL;  -- reported below, with the column's name
        END;
    END IF;
    IF typed IS NULL OR (type <> 'text' AND typed ILIKE '%infinity') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column %L of dataset %L holds %s values, and cannot be compared with %s',
                             col ->> 'name', dataset, type, left(value::text, 80)),
            HINT = CASE type WHEN 'vector' THEN 'Filter on another column.'
                             ELSE format('Give a finite %s value, or null for a missing one.', type) END;
    END IF;
    RETURN typed;
END $$;

-- One comparison of a filter. A missing value equals null, differs from all else, and is within no bounds.
CREATE OR REPLACE FUNCTION knn._comparison(dataset text, col jsonb, operator text, value jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored text := knn._stored_value(col);
    -- An integer goes unquoted, so that 2.5 is compared as it is while 2 can use an index.
    literal text := CASE col ->> 'type' WHEN 'integer' THEN '%s' WHEN 'date' THEN '%L::timestamp' ELSE '%L' END;
    typed text;
    listed text;
    missing boolean;
BEGIN
    IF operator IN ('<', '<=', '>', '>=') THEN
        typed := knn._typed(dataset, col, value);
        IF typed IS NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('The bound %s on column %L of dataset %L is null', operator, col ->> 'name', dataset),
                HINT = 'Give the bound a value, or leave it out.';
        ELSIF col ->> 'base_type' = 'enum' THEN  -- compared in the enum's own order
            PERFORM knn._require_known(dataset, format('value of column "%s":', col ->> 'name'), ARRAY[typed],
                                       knn._enum_labels(knn._table_name(dataset)::regclass, col ->> 'stored'));
            RETURN format('%I %s %L', col ->> 'stored', operator, typed);
        END IF;
        RETURN concat_ws(' ', stored, CASE col ->> 'type' WHEN 'text' THEN 'COLLATE "C"' END, operator,
                         format(literal, typed));
    ELSIF operator NOT IN ('=', '!=') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Unknown comparison %L on column %L of dataset %L', operator, col ->> 'name', dataset),
            HINT = 'Choose from: =, !=, <, <=, >, >=.';
    ELSIF col ->> 'type' <> 'boolean' AND jsonb_array_length(jsonb_path_query_array(value, '$[*] ? (@.type() == "boolean")')) > 2 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The filter on column %L of dataset %L is a mask of true and false', col ->> 'name', dataset),
            HINT = 'Give the values to match.';
    END IF;

    SELECT string_agg(format(literal, member), ', ') FILTER (WHERE member IS NOT NULL), bool_or(member IS NULL)
    INTO listed, missing
    FROM jsonb_array_elements('[]'::jsonb || value) AS element, knn._typed(dataset, col, element) AS member;
    RETURN format(CASE operator WHEN '=' THEN '(%s OR %s)' ELSE '(%s OR %s) IS NOT TRUE' END,
                  coalesce(stored || ' IN (' || listed || ')', 'false'),
                  CASE WHEN missing THEN quote_ident(col ->> 'stored') || ' IS NULL' ELSE 'false' END);
END $$;

-- The one definition of a filter: a predicate on unqualified stored columns.
CREATE OR REPLACE FUNCTION knn._where(description jsonb, filter jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    comparisons text[];
    name text;
    condition jsonb;
    col jsonb;
BEGIN
    IF filter IS NULL OR filter IN ('null', '{}') THEN
        RETURN 'true';
    ELSIF jsonb_typeof(filter) <> 'object' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('A filter on dataset %L maps columns to conditions, which %s does not',
                             dataset, left(filter::text, 80)),
            HINT = 'Write it as {"island": "Dream", "sex": ["male", null], "year": {">=": 2008}}.';
    END IF;

    FOR name, condition IN SELECT * FROM jsonb_each(filter) LOOP
        col := knn._named_column(description, name);
        IF col IS NULL THEN
            PERFORM knn._require_known(dataset, 'filter column', ARRAY[name], knn._column_names(description -> 'columns'));
        ELSIF condition = '{}' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('The filter on column %L of dataset %L has no bounds', name, dataset),
                HINT = 'Write bounds as {">=": 3, "<": 9}.';
        ELSIF jsonb_typeof(condition) <> 'object' THEN
            condition := jsonb_build_object('=', condition);
        END IF;
        comparisons := comparisons
            || ARRAY(SELECT knn._comparison(dataset, col, key, value) FROM jsonb_each(condition));
    END LOOP;
    RETURN '(' || array_to_string(comparisons, ' AND ') || ')';
END $$;
