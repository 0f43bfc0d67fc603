-- The partition that a query names, and the rows in it. A key is text, as Postgres prints the column's value in ISO style.
-- A null key is in no partition. The rules equal those for keys in tables/queries.py.

-- The key in a query object, which must have the partition column.
CREATE OR REPLACE FUNCTION knn._partition_key(dataset text, col jsonb, query jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    value jsonb := query -> (col ->> 'name');
    key text;
BEGIN
    IF col ->> 'type' = 'integer' AND value::text ~ '^[1-9][0-9]{0,17}$' THEN  -- the usual key needs no parsing
        RETURN value;
    ELSIF value IS NULL AND jsonb_typeof(query) = 'object' THEN
        SELECT jsonb_agg(given.value) -> 0 INTO value FROM jsonb_each(query) given
        WHERE lower(given.key) = lower(col ->> 'name') HAVING count(*) = 1;
    END IF;
    IF value IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The query lacks %L, the partition column of dataset %L', col ->> 'name', dataset),
            HINT = 'Give a row or a JSON object that has it beside the features.';
    END IF;
    key := knn._parse_value(dataset, col, value);
    IF col ->> 'base_type' = 'uuid' THEN
        key := translate(key, '{-}', '');
    END IF;
    IF NOT (CASE WHEN col ->> 'base_type' = 'uuid' THEN key ~ '^[0-9a-fA-F]{32}$'
                 WHEN col ->> 'type' = 'integer' THEN strpos(key, '.') = 0 AND key::numeric BETWEEN -9223372036854775808 AND 9223372036854775807
                 WHEN col ->> 'type' = 'date' THEN key::timestamp = key::date END) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The partition column %L of dataset %L holds %s values, and the query has %s',
                             col ->> 'name', dataset, col ->> 'sql_type', left(value::text, 80)),
            HINT = 'Give a value of that type.';
    END IF;
    RETURN CASE WHEN col ->> 'base_type' = 'uuid' THEN key::uuid::text
                WHEN col ->> 'type' = 'date' THEN knn._as_text(key::date) ELSE key END;
END $$;

-- SQL for a stored row's key.
CREATE OR REPLACE FUNCTION knn._partition_key_sql(col jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._label_sql(col);

-- SQL that tells whether a row of `relation` has one of the keys. A b-tree on the column serves it.
CREATE OR REPLACE FUNCTION knn._in_partitions_sql(relation text, col jsonb, keys text[]) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored text := quote_ident(col ->> 'stored');
    enum regtype;
BEGIN
    keys := array_remove(keys, NULL);
    IF col ->> 'base_type' = 'enum' THEN  -- which refuses a label that it lacks, and under a domain has no operators
        SELECT base INTO enum FROM pg_catalog.pg_attribute, knn._base_type(atttypid, atttypmod)
        WHERE attrelid = relation::regclass AND attname = col ->> 'stored';
        keys := ARRAY(SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid = enum AND enumlabel::text = ANY (keys));
        stored := stored || '::' || enum;
    END IF;
    RETURN CASE WHEN keys = '{}' THEN 'false'
                WHEN col ->> 'type' <> 'text' THEN format('%s = ANY (%L::%s[])', stored, keys, knn._value_type(col))
                WHEN col ->> 'base_type' IN ('uuid', 'enum') THEN format('%s = ANY (%L)', stored, keys)
                -- The type's or the collation's own equality may ignore case.
                WHEN col ->> 'base_type' IN ('text', 'varchar', 'bpchar', 'citext')
                    THEN format('%1$s = ANY (%2$L) AND %1$s::text COLLATE "C" = ANY (%2$L)', stored, keys)
                ELSE format('%s::text COLLATE "C" = ANY (%L)', stored, keys) END;
END $$;
