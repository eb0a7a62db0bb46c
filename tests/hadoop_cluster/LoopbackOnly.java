import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;
import jdk.internal.org.objectweb.asm.*;

/**
 * MapReduce's application master and shuffle service listen on every interface, and no setting changes that.
 * Given as -javaagent, this turns each bind to the wildcard address into one to the node's loopback address.
 */
public class LoopbackOnly implements ClassFileTransformer, Opcodes {
  private static final String ADDRESS = "java/net/InetAddress";
  private static final String BIND = "bind(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;L" + ADDRESS + ";I)V";

  public static void premain(String unused, Instrumentation jvm) throws ClassNotFoundException {
    LoopbackOnly transformer = new LoopbackOnly();
    jvm.addTransformer(transformer);
    Class.forName("sun.nio.ch.Net");
    jvm.removeTransformer(transformer);
  }

  @Override
  public byte[] transform(ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] code) {
    if (!"sun/nio/ch/Net".equals(name)) return null;
    ClassWriter writer = new ClassWriter(ClassWriter.COMPUTE_MAXS);
    new ClassReader(code).accept(new ClassVisitor(ASM7, writer) {
      @Override
      public MethodVisitor visitMethod(int access, String method, String type, String generic, String[] thrown) {
        MethodVisitor body = super.visitMethod(access, method, type, generic, thrown);
        if (BIND.equals(method.concat(type))) replaceWildcard(body);
        return body;
      }
    }, 0);
    return writer.toByteArray();
  }

  /** Emits: if (address.isAnyLocalAddress()) address = InetAddress.getByName(host); */
  private static void replaceWildcard(MethodVisitor body) {
    Label done = new Label();
    body.visitVarInsn(ALOAD, 2);
    body.visitMethodInsn(INVOKEVIRTUAL, ADDRESS, "isAnyLocalAddress", "()Z", false);
    body.visitJumpInsn(IFEQ, done);
    body.visitLdcInsn(System.getenv().getOrDefault("NM_HOST", "127.0.0.1"));
    body.visitMethodInsn(INVOKESTATIC, ADDRESS, "getByName", "(Ljava/lang/String;)L" + ADDRESS + ";", false);
    body.visitVarInsn(ASTORE, 2);
    body.visitLabel(done);
    body.visitFrame(F_SAME, 0, null, 0, null);
  }
}
