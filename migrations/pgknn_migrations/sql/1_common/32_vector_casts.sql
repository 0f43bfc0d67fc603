-- Vectors that an attached table holds in another type than vector(n). Their columns are marked `cast`, and are read
-- through one. These functions return formats, whose argument is the column.

CREATE OR REPLACE FUNCTION knn._can_cast_to_vector(col jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN col ->> 'base_type' IN ('vector', 'halfvec', 'sparsevec', 'bit', 'varbit', '_float4', '_float8', '_numeric', '_int2', '_int4', '_int8');

-- The number of components.
CREATE OR REPLACE FUNCTION knn._dims_format(col jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN col ->> 'base_type' IN ('vector', 'halfvec') THEN $f$@vector@.vector_dims(%1$s)$f$
            WHEN col ->> 'base_type' = 'sparsevec' THEN $f$split_part(%1$s::text, '/', 2)::int$f$
            WHEN col ->> 'base_type' IN ('bit', 'varbit') THEN 'length(%1$s)'
            ELSE 'cardinality(%1$s)' END;

-- Whether the value is a vector of the column's `dims`. A null or NaN inside an array fails the bounds.
CREATE OR REPLACE FUNCTION knn._vector_test(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN NOT col ? 'cast' OR col ->> 'sql_type' LIKE '%halfvec(%' THEN '%1$s IS NOT NULL'
            ELSE '(' || knn._dims_format(col) || ' = ' || (col ->> 'dims')::int::text || CASE WHEN starts_with(col ->> 'base_type', '_')
                 THEN ' AND array_ndims(%1$s) = 1 AND 3.4e38 >= ALL (%1$s) AND -3.4e38 <= ALL (%1$s)' ELSE '' END || ') IS TRUE' END;

-- The value as a vector, or null if it is none: Postgres may come to it before the test.
CREATE OR REPLACE FUNCTION knn._vector_format(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN 'CASE WHEN ' || knn._vector_test(col) || ' THEN '
    || CASE WHEN col ->> 'base_type' IN ('bit', 'varbit') THEN 'string_to_array(%1$s::text, NULL)::real[]'
            WHEN col ->> 'base_type' IN ('_int2', '_int8') THEN '%1$s::real[]' ELSE '%1$s' END
    || $f$::@vector@.vector END$f$;
