-- Filters. Each condition is read exactly or refused, since a misread one deletes the wrong rows.
--
-- A column's description may tell what it was before it was stored: its `order` of categories, its time `zone`, and the
-- `bits` of its floats.

CREATE OR REPLACE FUNCTION knn._refuse_filter(dataset text, name text, problem text, hint text, value text DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RAISE invalid_parameter_value USING HINT = hint,
        MESSAGE = format('The filter on column %L of dataset %L %s', name, dataset, problem)
                  || coalesce(': a row holds ' || left(value, 80), '');
END $$;

-- `test`, except that a row for which `ambiguity` holds raises an error. It is for what only the rows can tell.
CREATE OR REPLACE FUNCTION knn._guarded_sql(dataset text, col jsonb, test text, ambiguity text, problem text, hint text) RETURNS text
LANGUAGE sql STABLE
RETURN format('CASE WHEN %s THEN knn._refuse_filter(%L, %L, %L, %L, %s::text) ELSE %s END', ambiguity, dataset, col ->> 'name', problem, hint,
              CASE WHEN col ? 'hides_values' THEN 'NULL' ELSE quote_ident(col ->> 'stored') END, test);

-- SQL that compares an expression with one bound, or with any of several values.
CREATE OR REPLACE FUNCTION knn._comparison_sql(expression text, operator text, literals text[],
                                  template text DEFAULT '%L') RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN literals = '{}' THEN 'false' ELSE format(
        '%s %s (%s)', expression, CASE operator WHEN '=' THEN 'IN' ELSE operator END,
        array_to_string(ARRAY(SELECT format(template, each) FROM unnest(literals) AS each), ', ')) END;
END $$;

-- Matches a list or an object that is kept as JSON text.
CREATE OR REPLACE FUNCTION knn._nested_pattern() RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN E'^(\\[((["0-9[{-]|true|false|null|NaN).*)?\\]|\\{(".*)?\\})$';

-- Matches a list, tuple, set or dict of text as Python prints it, which is how pandas writes one to a CSV file.
CREATE OR REPLACE FUNCTION knn._python_pattern() RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN E'^[[({](("([^"\\\\]|\\\\.)*"|[^"\x27])*[[({ ])?\x27.*[])}]$';  -- \x27 is a single quote

-- SQL for `contains`: a list has every one of the values, and an object has these keys and values.
CREATE OR REPLACE FUNCTION knn._contains_sql(dataset text, relation text, col jsonb, members jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := col ->> 'name';
    base text := col ->> 'base_type';
    stored text := quote_ident(col ->> 'stored');
    is_nested text := format('%s::text COLLATE "C" ~ %L', stored, knn._nested_pattern());
    has_lists boolean := base IN ('json', 'jsonb');
    ambiguity text;
    json_hint text := 'Load lists from a frame or Parquet, or write them as JSON, such as ["red", "sale"].';
    tests text[];
    member jsonb;
    retyped jsonb;
BEGIN
    IF members = '[]' OR members @? 'strict $[*] ? (@ == null || @.type() == "array")'
       OR '{}' IN (SELECT jsonb_array_elements(members)) THEN
        PERFORM knn._refuse_filter(dataset, name, 'asks what it contains, and gives nothing to look for',
                                   'Give a value, or a list of values that must all be there.');
    ELSIF base = 'vector' THEN
        RETURN (SELECT string_agg(format('%L::%s = ANY (%s::real[])', literal,
                                         CASE WHEN abs(literal::float8) < 2 ^ 24 THEN 'real' ELSE 'float8' END, stored), ' AND ')
                FROM jsonb_array_elements(members) AS each, knn._parse_value(dataset, col || '{"type": "float"}', each) AS literal);
    ELSIF starts_with(base, '_') AND base !~ '^_(date|time|ts|interval|money|json)' AND NOT members @> '[{}]' THEN
        RETURN format('%s @> %L', stored, knn._names(members));
    ELSIF base = 'text' THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %s) OR NOT EXISTS (SELECT FROM %1$s WHERE %3$s IS NOT NULL)',
                       relation, is_nested, stored) INTO has_lists;
        ambiguity := format('%1$s COLLATE "C" ~ %2$L OR (%1$s COLLATE "C" ~ ''^[[({].*[])}]$'' AND NOT %3$s)',
                        stored, knn._python_pattern(), is_nested);
        stored := format('CASE WHEN %s THEN %s::jsonb ELSE to_jsonb(%2$s) END', is_nested, stored);
    END IF;
    IF NOT has_lists THEN
        PERFORM knn._refuse_filter(dataset, name, format('cannot look inside %s values', col ->> 'sql_type'),
                                   'Use contains on lists of text or numbers. ' || json_hint);
    END IF;

    FOR member IN SELECT jsonb_array_elements(members) LOOP
        IF jsonb_typeof(member) = 'object' THEN
            tests := tests || format('(%1$s::jsonb @> %2$L OR %1$s::jsonb @> %3$L)', stored, member, jsonb_build_array(member));
            CONTINUE;
        END IF;
        retyped := CASE WHEN jsonb_typeof(member) <> 'string' THEN to_jsonb(member::text)
                      WHEN member #>> '{}' ~ '^(true|false|-?(0|[1-9][0-9]*)([.][0-9]+)?)$' THEN (member #>> '{}')::jsonb END;
        tests := tests || format('(%s::jsonb @> %L OR %s)', stored, member, knn._guarded_sql(
            dataset, col, 'false', format('%1$s::jsonb @> %2$L OR jsonb_typeof(%1$s::jsonb) = ''object''', stored, retyped),
            format('looks for %s among values of another type', left(member::text, 80)),
            'Put text in quotes, as in "7", and a number in none. For objects, write {"contains": {"key": value}}.'));
    END LOOP;
    RETURN CASE WHEN ambiguity IS NULL THEN array_to_string(tests, ' AND ')
                ELSE knn._guarded_sql(dataset, col, array_to_string(tests, ' AND '), ambiguity,
                                      'meets a list that is not JSON', json_hint) END;
END $$;

-- SQL for a bound on ordered categories.
CREATE OR REPLACE FUNCTION knn._ordered_test_sql(dataset text, relation text, col jsonb, operator text, bound text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ordered_values text[] := coalesce(CASE WHEN col ->> 'kind' <> 'ordinal' THEN knn._enum_labels(relation::regclass, col ->> 'stored') END,
                                      ARRAY(SELECT knn._parse_value(dataset, col, jsonb_array_elements(col -> 'order'))));
    rank int := array_position(ordered_values, bound);
    stored text := CASE col ->> 'kind' WHEN 'ordinal' THEN knn._ordinal_sql(col, quote_ident(col ->> 'stored')) ELSE knn._value_sql(col) END;
BEGIN
    PERFORM knn._require_known(dataset, format('value of column "%s":', col ->> 'name'), ARRAY[bound], ordered_values);
    -- An attached table may have a domain over an enum, which has no operators.
    IF col ->> 'base_type' = 'enum' AND col ->> 'kind' <> 'ordinal'
       AND NOT EXISTS (SELECT FROM pg_catalog.pg_type WHERE oid = (col ->> 'type_oid')::oid AND typtype = 'd') THEN
        RETURN format('%I %s %L', col ->> 'stored', operator, bound);
    END IF;
    RETURN knn._guarded_sql(
        dataset, col,
        knn._comparison_sql(stored, '=', CASE operator
            WHEN '<' THEN ordered_values[:rank - 1] WHEN '<=' THEN ordered_values[:rank]
            WHEN '>' THEN ordered_values[rank + 1:] ELSE ordered_values[rank:] END),
        -- In an attached table, such a row is one that cannot be measured.
        CASE WHEN col ->> 'kind' <> 'ordinal' THEN 'NOT ' || knn._comparison_sql(stored, '=', ordered_values)
             WHEN col ? 'unchecked' THEN 'false' ELSE knn._broken_rule_test(col, quote_ident(col ->> 'stored')) END,
        'meets a value that has no place in the declared order',
        'List the values to match, or upsert an ordered categorical that has them all.');
END $$;

-- SQL for a comparison on text. Null for a column that holds lists.
CREATE OR REPLACE FUNCTION knn._text_test_sql(dataset text, relation text, col jsonb, operator text, members jsonb,
                                 literals text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := col ->> 'name';
    stored text := knn._value_sql(col);
    bytewise text := stored || ' COLLATE "C"';
    comparison text := replace(operator, '!=', '=');
    numbers text[] := knn._names(jsonb_path_query_array(members, '$[*] ? (@.type() == "number")'));
    time_of_day text := CASE col ->> 'kind' WHEN 'cyclic' THEN @time_of_day_pattern@
                                            ELSE '^([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,6}0*)?)?$' END;
    list text := knn._nested_pattern() || '|' || knn._python_pattern();
    times text[];
    uuids text[];
    timestamp_patterns text[];
    intervals text[];
    gives_lists boolean;
    has_lists boolean;
    test text;
BEGIN
    IF members @? '$[*] ? (@.type() == "boolean")' OR (comparison <> '=' AND numbers <> '{}') THEN
        PERFORM knn._refuse_filter(dataset, name, format('compares text with %s', left((members -> 0)::text, 80)),
                                   'Put the value in quotes, as in "10", to compare it as text. Text is ordered by code point, so "10" comes before "9".');
    END IF;
    SELECT coalesce(array_agg(each) FILTER (WHERE each ~ time_of_day), '{}'),
           array_agg(each) FILTER (WHERE length(each) = 36 AND each ~* '^[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}$'),
           array_agg(translate(each, '123456789', '000000000')) FILTER (WHERE each ~ '^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]'),
           array_agg(regexp_replace(each, '[.]0(?![0-9])', '', 'g')) FILTER (WHERE each ~ '^[[(][-0-9.inf]+, [-0-9.inf]+[])]$'),
           bool_and(each ~ list)
    INTO times, uuids, timestamp_patterns, intervals, gives_lists FROM unnest(literals) AS each;

    IF col ->> 'base_type' = 'citext' THEN  -- its own operators may not be on the search path
        test := knn._comparison_sql(format('lower(%s) COLLATE "C"', stored), comparison, literals, 'lower(%L)');
    ELSIF comparison = '=' THEN
        test := knn._comparison_sql(stored, '=', literals || lower(uuids::text)::text[] || upper(uuids::text)::text[]);
    ELSE
        test := knn._comparison_sql(bytewise, comparison, literals);
    END IF;
    IF intervals IS NOT NULL AND comparison = '=' THEN  -- pandas prints one interval as (20, 100] or as (20.0, 100.0]
        test := format('(%s OR %s)', test,
                       knn._comparison_sql(format($f$regexp_replace(%s, '[.]0(?![0-9])', '', 'g')$f$, bytewise), '=', intervals));
    END IF;
    IF times <> '{}' THEN  -- times of day are stored as text, with or without decimals
        test := format('CASE WHEN %s ~ %L THEN %s ELSE %s END', bytewise, time_of_day,
                       knn._comparison_sql(stored || '::time', comparison, times), test);
    END IF;
    IF timestamp_patterns IS NOT NULL THEN
        test := knn._guarded_sql(dataset, col, test, format(
            $f$%1$s ~ '^[0-9]{4}-[0-9]{2}-[0-9]{2}' AND translate(%1$s, '123456789', '000000000') <> ALL (%2$L)$f$,
            bytewise, timestamp_patterns),
            'gives a time that the text spells another way', 'Give it as text in the stored form, or store the column as times.');
    END IF;
    IF numbers <> '{}' THEN
        test := format('(%s OR %s)', test, knn._guarded_sql(dataset, col, 'false', format(
            'NOT %s AND CASE WHEN %s ~ ''^[-+]?[0-9]{1,200}([.][0-9]{0,200})?$'' THEN %s END', test, bytewise,
            knn._comparison_sql(stored || '::numeric', '=', numbers)),
            'gives a number that the text spells another way', 'Put the value in quotes, spelled as it is stored, as in "007".'));
    END IF;

    -- Lists are text if they were made a category, came among other values, or were stored by version 0.1.
    IF col ->> 'base_type' = 'text' AND NOT gives_lists THEN
        EXECUTE format('SELECT bool_and(%s ~ %L) FROM (SELECT %I FROM %s WHERE %3$I IS NOT NULL LIMIT 8) AS few', bytewise, list,
                       col ->> 'stored', relation) INTO has_lists;
        IF has_lists THEN
            RETURN NULL;
        ELSIF operator <> '=' THEN
            test := knn._guarded_sql(dataset, col, test, format(  -- in other brackets, only a list that has the value is refused
                $f$left(%1$s, 1) IN ('[', '(', '{') AND %1$s <> ALL (%3$L) AND (%1$s LIKE '["%%"]' OR %1$s ~ %2$L
                   OR (%1$s ~ '[])}]$' AND regexp_split_to_array(%1$s, ' *[][(){},"]+ *') && %3$L))$f$,
                bytewise, knn._python_pattern(), array_remove(literals, '')), 'compares a list with a value', 'Use contains.');
        END IF;
    END IF;
    RETURN test;
END $$;

CREATE OR REPLACE FUNCTION knn._float_test_sql(dataset text, col jsonb, operator text, members jsonb, literals text[]) RETURNS text
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    stored text := knn._value_sql(col);
    test text := knn._comparison_sql(stored, operator, literals);
    rounded text[];
BEGIN
    IF col ? 'bits' THEN  -- a value also equals itself as the narrower float that the column came in
        rounded := ARRAY(
            SELECT round(number / step) * step FROM unnest(literals::float8[]) AS number, power(2::float8, CASE col ->> 'bits'
                WHEN '16' THEN greatest(floor(ln(abs(number)) / ln(2::float8)), -14) - 10
                ELSE greatest(floor(ln(abs(number)) / ln(2::float8)), -126) - 23 END) AS step
            WHERE abs(number) BETWEEN 1e-45 AND 4e38);
        RETURN format(CASE WHEN operator IN ('<', '>') THEN '(%s AND NOT %s)' ELSE '(%s OR %s)' END, test,
                      knn._comparison_sql(stored, '=', rounded));
    ELSIF col ->> 'base_type' = 'float8' THEN
        rounded := ARRAY(SELECT given::float8 FROM jsonb_array_elements_text(members) AS given
                      WHERE CASE WHEN length(given) > 15 THEN given::numeric NOT IN (
                          given::float8::text::numeric, CASE WHEN abs(given::float8) BETWEEN 2 ^ 53 AND 9e18 THEN given::float8::bigint ELSE 0 END) END);
        IF rounded <> '{}' THEN
            RETURN knn._guarded_sql(dataset, col, test, knn._comparison_sql(stored, '=', rounded),
                                    'has more digits than its floats keep',
                                    'Give the number as it is stored, or store the column as text.');
        END IF;
    END IF;
    RETURN test;
END $$;

-- SQL for a comparison in the column's own Postgres type. Null for a type whose literals may mean several things.
CREATE OR REPLACE FUNCTION knn._native_test_sql(dataset text, col jsonb, operator text, literals text[]) RETURNS text
LANGUAGE plpgsql STABLE SET IntervalStyle = iso_8601 AS $$  -- every style reads what this one prints
DECLARE
    base text := col ->> 'base_type';
    type text := CASE WHEN base IN ('uuid', 'interval', 'time', 'inet', 'macaddr', 'macaddr8', 'bytea', 'oid', 'pg_lsn') THEN base
                      WHEN base = 'cidr' THEN 'inet' WHEN base = 'money' THEN 'numeric'
                      WHEN operator <> '=' THEN NULL
                      WHEN base IN ('varbit', 'int4range', 'int8range', 'numrange') THEN base
                      WHEN base = 'bit' THEN 'varbit' WHEN base = 'ltree' THEN 'text' END;
BEGIN
    IF type IS NULL THEN
        RETURN NULL;
    ELSIF type = 'time' AND array_to_string(literals, ' ') !~* '^[0-9:. apm]*$' THEN  -- a zone or a date would be dropped
        RAISE invalid_datetime_format;
    END IF;
    EXECUTE format('SELECT $1::%s[]::text[]', type) INTO literals USING literals;
    RETURN knn._comparison_sql(format('%I::%s', col ->> 'stored', type), operator, literals);
EXCEPTION WHEN data_exception THEN
    PERFORM knn._refuse_filter(dataset, col ->> 'name', format('has a value that is no %s: %s', base,
                                                                   left(array_to_string(literals, ', '), 80)),
                               'Write it as Postgres does.');
END $$;

-- SQL for one condition of a filter. A missing value equals null, differs from all else, and is within no bounds.
CREATE OR REPLACE FUNCTION knn._condition_sql(dataset text, relation text, col jsonb, operator text, value jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := col ->> 'name';
    type text := col ->> 'type';
    base text := col ->> 'base_type';
    stored text := quote_ident(col ->> 'stored');
    comparison text := replace(operator, '!=', '=');
    members jsonb := CASE WHEN comparison IN ('=', 'contains') THEN '[]'::jsonb || value ELSE jsonb_build_array(value) END;
    missing text := format(CASE WHEN type = 'float' THEN '(%1$s IS NULL OR %1$s = ''NaN'')'
                                WHEN base IN ('json', 'jsonb') THEN '(%1$s IS NULL OR %1$s::jsonb = ''null'')'
                                ELSE '%s IS NULL' END, stored);
    literals text[];
    has_missing boolean;
    test text;
BEGIN
    IF strpos(members::text, ' (datetime64)"') > 0 THEN  -- so marked by the Python client
        IF col ->> 'zone' <> 'UTC' THEN
            PERFORM knn._refuse_filter(dataset, name, 'has a numpy datetime64, which may be in UTC or in ' || (col ->> 'zone'),
                                       'Give a time with its zone, such as series.iloc[0] in place of series.values[0].');
        END IF;
        members := regexp_replace(members::text, '("[-0-9T:.]+) [(]datetime64[)]"', E'\\1"', 'g');
    END IF;
    IF operator = 'contains' THEN
        RETURN knn._contains_sql(dataset, relation, col, members);
    ELSIF operator NOT IN ('=', '!=', '<', '<=', '>', '>=') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Unknown comparison %L on column %L of dataset %L', operator, name, dataset),
            HINT = 'Choose from: =, !=, <, <=, >, >=, contains.';
    ELSIF type <> 'boolean' AND jsonb_array_length(jsonb_path_query_array(value, '$[*] ? (@.type() == "boolean")')) > 1 THEN
        PERFORM knn._refuse_filter(dataset, name, 'is a mask of true and false', 'Give the values to match.');
    ELSIF (type IN ('date', 'timestamp', 'timestamptz') OR base IN ('time', 'interval')) AND members::text ~ '[.][0-9]{6}0*[1-9]' THEN
        PERFORM knn._refuse_filter(dataset, name, 'has a time finer than the microseconds that are stored',
                                   'Cut it to six decimals, which stand for every row of that microsecond, or pick rows by id.');
    ELSIF type = 'float' THEN  -- durations are stored in seconds
        members := replace(members::text, ' seconds"', '"');
    END IF;

    SELECT coalesce(array_agg(CASE WHEN base = 'numeric' AND jsonb_typeof(each) <> 'boolean' THEN each #>> '{}' ELSE member END)
                    FILTER (WHERE member IS NOT NULL), '{}'), bool_or(member IS NULL)
    INTO literals, has_missing FROM jsonb_array_elements(members) AS each, knn._parse_value(dataset, col, each) AS member;
    IF has_missing AND comparison <> '=' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The bound %s on column %L of dataset %L is null', operator, name, dataset),
            HINT = 'Give the bound a value, or leave it out.';
    ELSIF type = 'integer' AND comparison = '=' AND members::text ~ '[.e]' AND EXISTS (
        SELECT FROM jsonb_array_elements_text(members) AS given
        WHERE CASE WHEN given ~ '[0-9][.e]' THEN abs(given::numeric) BETWEEN 9007199254740992 AND 1e19 END) THEN
        PERFORM knn._refuse_filter(dataset, name, 'has a float too large to stand for one whole number', 'Give it as an integer.');
    END IF;

    test := CASE
        WHEN literals = '{}' AND (has_missing OR base !~ '^(_|json)') THEN 'false'
        WHEN comparison <> '=' AND (base = 'enum' OR col ? 'order')
            THEN knn._ordered_test_sql(dataset, relation, col, operator, literals[1])
        WHEN base = 'numeric' THEN knn._comparison_sql(stored, comparison, literals)
        WHEN type = 'float' THEN knn._float_test_sql(dataset, col, comparison, members, literals)
        -- An integer goes unquoted, so that 2.5 is compared as it is while 2 can use an index.
        WHEN type <> 'text' THEN knn._comparison_sql(knn._value_sql(col), comparison, literals,
                                               CASE type WHEN 'integer' THEN '%s' WHEN 'date' THEN '%L::timestamp' ELSE '%L' END)
        WHEN base IN ('uuid', 'time') OR base ~ '^(_|json)' OR col ->> 'kind' = 'other'
            THEN knn._native_test_sql(dataset, col, comparison, literals)
        ELSE knn._text_test_sql(dataset, relation, col, operator, members, literals) END;
    IF test IS NULL AND base ~ '^(_|json|text$)' THEN
        PERFORM knn._refuse_filter(dataset, name, 'compares lists or objects with a value',
                                   'Use contains, or null for a missing one.');
    ELSIF test IS NULL THEN
        PERFORM knn._refuse_filter(dataset, name, format('cannot use %s on %s values', operator, col ->> 'sql_type'),
                                   'Cast the column to text, a number or a date in the source.');
    ELSIF has_missing THEN
        test := format('%s OR %s', test, missing);
    ELSIF type = 'float' AND operator IN ('>', '>=') THEN  -- Postgres puts NaN above every number
        test := format('%s AND %s <> ''NaN''', test, stored);
    END IF;
    RETURN format(CASE operator WHEN '!=' THEN '(%s) IS NOT TRUE' ELSE '(%s)' END, test);
END $$;

-- The one definition of a filter: a predicate on unqualified stored columns.
CREATE OR REPLACE FUNCTION knn._where(description jsonb, filter jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    relation text;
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

    relation := knn._table_of(description);
    FOR name, condition IN SELECT * FROM jsonb_each(filter) LOOP
        col := knn._named_column(description, name);
        IF col IS NULL AND name = '_knn_time' THEN
            comparisons := comparisons || knn._time_span_sql(description, condition);
            CONTINUE;
        ELSIF col IS NULL THEN
            PERFORM knn._require_known(dataset, 'filter column', ARRAY[name], knn._column_names(description -> 'columns'));
        ELSIF condition = '{}' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('The filter on column %L of dataset %L has no bounds', name, dataset),
                HINT = 'Write bounds as {">=": 3, "<": 9}.';
        ELSIF jsonb_typeof(condition) <> 'object' THEN
            condition := jsonb_build_object('=', condition);
        END IF;
        IF description ? 'partition_by' THEN  -- an error could quote a row of another partition
            col := col || '{"hides_values": true}';
        END IF;
        IF col ? 'parts' THEN
            PERFORM knn._require_keys(dataset, 'operator on ids', condition, '{=,!=}');
            comparisons := comparisons || ARRAY(
                SELECT format('%s(%s)', CASE key WHEN '!=' THEN 'NOT ' END, knn._id_test(relation::regclass, col, quote_literal(coalesce(knn._names(value), '{}'))))
                FROM jsonb_each(condition));
            CONTINUE;
        END IF;
        comparisons := comparisons
            || ARRAY(SELECT knn._condition_sql(dataset, relation, col, key, value) FROM jsonb_each(condition));
    END LOOP;
    RETURN '(' || array_to_string(comparisons, ' AND ') || ')';
END $$;
